//! Reads and writes array files, `.npy` and text, for graphlaunch.
//!
//! A file is always read for a buffer whose type and shape are known, and they settle most of what a bare table of
//! numbers leaves open. What stays ambiguous is refused.

mod gaps;
mod headings;
mod layout;
mod npy;
mod number;
mod output;
mod table;
mod text;
mod value;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use layout::Layout;
pub use output::{Batch, Draft, abandon_drafts, write_file};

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

/// A file may have this many bytes for each element, and [`SPARE_BYTES`] more. An endless one is cut off there.
const BYTES_PER_ELEMENT: u64 = 128;
const SPARE_BYTES: u64 = 16 << 20;

/// Reads the file at `path`, which is `.npy` or text by its content.
pub fn read(path: impl AsRef<Path>, layout: &Layout) -> Result<Loaded, Error> {
    let name = path.as_ref().display().to_string();
    let count = layout.checked_count().map_err(|problem| problem.in_file(&name))?;
    let limit = (count as u64).saturating_mul(BYTES_PER_ELEMENT).saturating_add(SPARE_BYTES);
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit).read_to_end(&mut content))
        .map_err(|error| Problem::new(format!("cannot read it: {error}")).in_file(&name))?;
    if content.len() as u64 == limit {
        let cause = format!("it has over {} MiB, far too much for {}", limit >> 20, layout.wanted());
        return Err(Problem::new(cause).in_file(&name));
    }
    parse(&content, &name, layout)
}

/// As [`read`], for a file's `content`. Messages call it `name`.
pub fn parse(content: &[u8], name: &str, layout: &Layout) -> Result<Loaded, Error> {
    let reader = if content.starts_with(npy::MAGIC) { npy::parse } else { text::parse };
    let loaded = layout.checked_count().and_then(|_| reader(content, layout));
    let Loaded { bytes, notes } = loaded.map_err(|problem| problem.in_file(name))?;
    Ok(Loaded {
        bytes: layout.to_buffer_order(bytes),
        notes: notes.iter().map(|note| format!("{name}: {note}")).collect(),
    })
}

/// Writes a buffer's `bytes` as `.npy` if `path` ends so, else as text with one value a line.
///
/// A file is replaced whole or not at all, through any symbolic links, and keeps its permissions. A pipe or a device,
/// such as `/dev/stdout`, is written directly.
pub fn write(path: impl AsRef<Path>, layout: &Layout, bytes: &[u8]) -> Result<(), Error> {
    let mut batch = Batch::default();
    write_in(&mut batch, path.as_ref(), layout, bytes)?;
    batch.commit()
}

/// As [`write()`], but the file takes its place only when `batch` is committed.
pub fn write_in(batch: &mut Batch, path: &Path, layout: &Layout, bytes: &[u8]) -> Result<(), Error> {
    let count = layout.checked_count().map_err(|problem| problem.in_file(path.display()))?;
    if bytes.len() != count * layout.ty.size() {
        let cause = format!("{} bytes were given for {}", bytes.len(), layout.wanted());
        return Err(Problem::new(cause).in_file(path.display()));
    }
    let bytes = layout.to_file_order(bytes);
    let is_npy = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("npy"));
    batch
        .add(
            path,
            |out| {
                if is_npy { npy::write(out, layout, &bytes) } else { text::write(out, layout.ty, &bytes) }
            },
        )
        .map_err(|error| unwritable(path, &error))
}

/// Fails if [`write()`] could not write to `path` now. It changes nothing there.
pub fn check_writable(path: impl AsRef<Path>) -> Result<(), Error> {
    output::check(path.as_ref()).map_err(|error| unwritable(path.as_ref(), &error))
}

fn unwritable(path: &Path, error: &std::io::Error) -> Error {
    Problem::new(format!("cannot write it: {error}")).in_file(path.display())
}
