//! Reads and writes array files, `.npy`, `.npz`, `.safetensors` and text, for graphlaunch.
//!
//! A file is always read for a buffer whose type and shape are known, and they settle most of what a bare table of
//! numbers leaves open. What stays ambiguous is refused.

mod binary;
mod gaps;
mod headings;
mod input;
mod layout;
mod npy;
mod npz;
mod number;
mod output;
mod safetensors;
mod table;
mod text;
mod value;

use std::fmt;

use std::path::Path;

pub use input::{parse, read, read_named, shape_among, stated_shape};
pub use layout::Layout;
use output::Batch;
pub use output::{Draft, abandon_drafts, write_file};

/// The contents of a file, ready for its buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loaded {
    /// The elements, little-endian, in the buffer's order.
    pub bytes: Vec<u8>,
    /// What was skipped or rounded, in words.
    pub notes: Vec<String>,
}

/// Why a file could not be read or written. It displays as `file:line: cause`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    /// The file's name.
    pub file: String,
    /// The line at fault, from 1, if there is one.
    pub line: Option<usize>,
    /// What is wrong, and the remedy.
    pub cause: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.cause),
            None => write!(f, "{}: {}", self.file, self.cause),
        }
    }
}

impl std::error::Error for Error {}

/// An [`Error`] that does not know its file yet.
struct Problem {
    line: Option<usize>,
    cause: String,
}

impl Problem {
    fn new(cause: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into() }
    }

    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into() }
    }

    fn in_file(self, file: impl fmt::Display) -> Error {
        Error { file: file.to_string(), line: self.line, cause: self.cause }
    }
}

/// One array to write.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    /// What a file of several arrays calls it.
    pub name: &'a str,
    /// Its type, shape and axis order.
    pub layout: &'a Layout,
    /// The elements, little-endian, in the buffer's order.
    pub bytes: &'a [u8],
}

/// What NumPy calls an array that is saved without a name.
const UNNAMED: &str = "arr_0";

/// The position of the array `name` among a file's `names`, or else of its only array, with a note that says so.
fn position_of(name: Option<&str>, names: &[String]) -> Result<(usize, Option<String>), Problem> {
    let found = names.iter().position(|own| Some(own.as_str()) == name).map(|position| (position, None));
    let note = |only: &String| {
        let name = name.filter(|_| only != UNNAMED)?;
        Some(format!(
            "it has no array `{name}`, so its only one, `{}`, was read",
            graphlaunch_names::printable(only)
        ))
    };
    found.or_else(|| (names.len() == 1).then(|| (0, note(&names[0])))).ok_or_else(|| {
        let name = name.unwrap_or_default();
        let known = graphlaunch_names::suggest(name, names.iter().map(String::as_str));
        Problem::new(format!("it has no array `{name}`; {}", graphlaunch_names::printable(&known)))
    })
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

/// Whether the file that is written to `path` can hold several arrays, each under its name.
pub fn holds_several(path: &Path) -> bool {
    has_ending(path, "npz") || has_ending(path, "safetensors")
}

/// Writes a buffer's `bytes` in the format that the ending of `path` names, else as text with one value a line.
/// Where arrays have names, this one has NumPy's default, `arr_0`.
///
/// A file is replaced whole or not at all, through any symbolic links, and keeps its permissions. A pipe or a device,
/// such as `/dev/stdout`, is written directly.
pub fn write(path: impl AsRef<Path>, layout: &Layout, bytes: &[u8]) -> Result<(), Error> {
    write_together(&[(path.as_ref(), Array { name: UNNAMED, layout, bytes })])
}

/// As [`write()`], for several arrays. Those with one path share the file, if it [can hold several](holds_several).
/// No file is replaced unless all could be written.
pub fn write_together(outputs: &[(&Path, Array<'_>)]) -> Result<(), Error> {
    let mut files: Vec<(&Path, Vec<Array<'_>>)> = Vec::new();
    let place = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
    for (path, array) in outputs {
        match files.iter_mut().find(|(known, _)| holds_several(path) && place(known) == place(path)) {
            Some((_, arrays)) if arrays.iter().any(|known| known.name == array.name) => {}
            Some((_, arrays)) => arrays.push(*array),
            None => files.push((path, vec![*array])),
        }
    }
    let mut batch = Batch::default();
    files.iter().try_for_each(|(path, arrays)| write_in(&mut batch, path, arrays))?;
    batch.commit()
}

fn write_in(batch: &mut Batch, path: &Path, arrays: &[Array<'_>]) -> Result<(), Error> {
    let mut ordered = Vec::new();
    for Array { layout, bytes, .. } in arrays {
        let count = layout.checked_count().map_err(|problem| problem.in_file(path.display()))?;
        if bytes.len() != count * layout.ty.size() {
            let cause = format!("{} bytes were given for {}", bytes.len(), layout.wanted());
            return Err(Problem::new(cause).in_file(path.display()));
        }
        ordered.push(layout.to_file_order(bytes));
    }
    let arrays: Vec<_> =
        arrays.iter().zip(&ordered).map(|(array, bytes)| Array { bytes, ..*array }).collect();
    let Array { layout, bytes, .. } = arrays[0];
    let content = |out: &mut dyn std::io::Write| match () {
        () if has_ending(path, "npz") => npz::write(out, &arrays),
        () if has_ending(path, "safetensors") => safetensors::write(out, &arrays),
        () if has_ending(path, "npy") => npy::write(out, layout, bytes),
        () => text::write(out, layout.ty, bytes),
    };
    batch.add(path, content).map_err(|error| unwritable(path, &error))
}

/// Fails if [`write()`] could not write to `path` now. It changes nothing there.
pub fn check_writable(path: impl AsRef<Path>) -> Result<(), Error> {
    output::check(path.as_ref()).map_err(|error| unwritable(path.as_ref(), &error))
}

fn unwritable(path: &Path, error: &std::io::Error) -> Error {
    Problem::new(format!("cannot write it: {error}")).in_file(path.display())
}
