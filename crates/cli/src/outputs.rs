//! The files that `accelerate` and `explain` write beside someone else's program.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::failure::{Failure, Result};

/// Refuses a `path` for `option` that cannot be written, or that holds a program or one of `command`'s files.
pub fn check(option: &str, path: &Path, command: &[OsString]) -> Result<()> {
    graphlaunch_arrays::check_writable(path).map_err(Failure::input)?;
    let Some(own) = identity(path.as_os_str()) else { return Ok(()) };
    let is_named = |word: &OsString| {
        let value = word.to_str().and_then(|word| word.split_once('=')).map(|(_, value)| OsStr::new(value));
        [Some(word.as_os_str()), value].into_iter().flatten().any(|name| identity(name) == Some(own))
    };
    let what = if command.iter().any(is_named) {
        "which the command uses"
    } else if is_program(path) {
        "which is a program"
    } else {
        return Ok(());
    };
    Err(Failure::input(format!(
        "{option} would overwrite {}, {what}; name the file to write after {option}",
        path.display()
    )))
}

/// Of a regular file, whatever its name.
fn identity(name: &OsStr) -> Option<(u64, u64)> {
    std::fs::metadata(name).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
}

fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && (start == *b"\x7fELF" || start.starts_with(b"#!"))
}
