//! Standard output for results, standard error for all else. A reader that has gone away is no error.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;

use graphlaunch::ErrorKind;
use graphlaunch_names::printable;
use serde::Serialize;

use crate::failure::{Failure, Result};

/// The real standard output, when it is kept for JSON.
static JSON: OnceLock<File> = OnceLock::new();

/// With `json`, keeps standard output for the one object, and sends what kernels print to standard error.
pub fn open(json: bool) {
    if json && let Ok(real) = io::stdout().as_fd().try_clone_to_owned() {
        JSON.get_or_init(|| real.into());
        // SAFETY: both descriptors are open, and nothing has been written to either.
        unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    }
}

pub fn wants_json() -> bool {
    JSON.get().is_some()
}

/// Prints a command's result in the form that was asked for.
pub fn result(object: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    let written = match JSON.get() {
        Some(mut out) => serde_json::to_string(object)
            .map_err(io::Error::other)
            .and_then(|line| out.write_all((line + "\n").as_bytes())),
        None => match text() {
            nothing if nothing.is_empty() => Ok(()),
            text => io::stdout().write_all(printable(&text).as_bytes()).and_then(|()| io::stdout().flush()),
        },
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(ErrorKind::Other, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a line such as `note: ...` to standard error.
pub fn remark(label: &str, text: impl Display) {
    // There is nowhere left to say that this failed.
    let _ = io::stderr().write_all(printable(&format!("{label}: {text}\n")).as_bytes());
}

pub fn note(text: impl Display) {
    remark("note", text);
}
