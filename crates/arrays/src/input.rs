//! Opens a file for reading, and tells its format by its content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rawzip::ReaderAt;

use crate::{Error, Layout, Loaded, Problem, npy, npz, safetensors, text};

/// A file may have this many bytes for each element, and [`SPARE_BYTES`] more. An endless one is cut off there.
const BYTES_PER_ELEMENT: u64 = 128;
const SPARE_BYTES: u64 = 16 << 20;
/// The first bytes of a file, which tell its format and hold any header that NumPy writes.
const START: u64 = 1 << 16;

/// A file that can be read at any place, or what a pipe has given.
enum Source<'a> {
    File(File),
    Bytes(&'a [u8]),
}

impl ReaderAt for Source<'_> {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::File(file) => std::os::unix::fs::FileExt::read_at(file, into, offset),
            Self::Bytes(bytes) => bytes.read_at(into, offset),
        }
    }
}

fn unreadable(error: io::Error) -> Problem {
    Problem::new(format!("cannot read it: {error}"))
}

fn limit(layout: &Layout) -> Result<u64, Problem> {
    Ok((layout.checked_count()? as u64).saturating_mul(BYTES_PER_ELEMENT).saturating_add(SPARE_BYTES))
}

fn within_limit(content: Vec<u8>, layout: &Layout) -> Result<Vec<u8>, Problem> {
    match limit(layout)? {
        limit if content.len() as u64 >= limit => Err(Problem::new(format!(
            "it has over {} MiB, far too much for {}",
            limit >> 20,
            layout.wanted()
        ))),
        _ => Ok(content),
    }
}

/// The open file, its first bytes, and its length if it is a regular file.
fn open(path: &Path) -> io::Result<(File, Vec<u8>, Option<u64>)> {
    let (file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(START).read_to_end(&mut start)?;
    let found = file.metadata()?;
    Ok((file, start, found.is_file().then_some(found.len())))
}

/// Reads the file at `path`, which holds one array.
pub fn read(path: impl AsRef<Path>, layout: &Layout) -> Result<Loaded, Error> {
    finish(read_file(path.as_ref(), None, layout), path.as_ref().display(), layout)
}

/// The same, but of a file that holds several arrays it reads the one called `array`.
pub fn read_named(path: &Path, array: &str, layout: &Layout) -> Result<Loaded, Error> {
    finish(read_file(path, Some(array), layout), path.display(), layout)
}

/// As [`read`], for a file's `content`. Messages call it `name`.
pub fn parse(content: &[u8], name: &str, layout: &Layout) -> Result<Loaded, Error> {
    finish(layout.checked_count().and_then(|_| parse_content(content, None, layout)), name, layout)
}

fn finish(
    loaded: Result<Loaded, Problem>,
    file: impl std::fmt::Display,
    layout: &Layout,
) -> Result<Loaded, Error> {
    let Loaded { bytes, notes } = loaded.map_err(|problem| problem.in_file(&file))?;
    Ok(Loaded {
        bytes: layout.to_buffer_order(bytes),
        notes: notes.iter().map(|note| format!("{file}: {note}")).collect(),
    })
}

fn has_names(start: &[u8]) -> bool {
    npz::is_npz(start) || safetensors::is_safetensors(start)
}

fn read_file(path: &Path, array: Option<&str>, layout: &Layout) -> Result<Loaded, Problem> {
    let limit = limit(layout)?;
    let (file, mut content, length) = open(path).map_err(unreadable)?;
    // The file's other arrays may be of any size, so they are not read.
    if let Some(length) = length.filter(|_| has_names(&content)) {
        return read_one_of(&Source::File(file), &content, length, array, layout);
    }
    file.take(limit - content.len() as u64).read_to_end(&mut content).map_err(unreadable)?;
    parse_content(&within_limit(content, layout)?, array, layout)
}

fn parse_content(content: &[u8], array: Option<&str>, layout: &Layout) -> Result<Loaded, Problem> {
    if content.starts_with(npy::MAGIC) {
        npy::parse(content, layout)
    } else if has_names(content) {
        read_one_of(&Source::Bytes(content), content, content.len() as u64, array, layout)
    } else {
        text::parse(content, layout)
    }
}

fn read_one_of(
    source: &Source<'_>,
    start: &[u8],
    length: u64,
    array: Option<&str>,
    layout: &Layout,
) -> Result<Loaded, Problem> {
    if npz::is_npz(start) {
        let member = npz::extract(source, length, array, limit(layout)?)?;
        let Loaded { bytes, notes } = npy::parse(&within_limit(member.bytes, layout)?, layout)?;
        Ok(Loaded { bytes, notes: [member.notes, notes].concat() })
    } else {
        safetensors::find(source, length, array)?.read(source, layout)
    }
}

/// The shape that the file's header gives for `array`. Text has none, and a pipe is not read, since that would
/// use it up.
pub fn stated_shape(path: &Path, array: &str) -> Result<Option<Vec<usize>>, Error> {
    let stated = || {
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Ok(None);
        }
        let (file, start, length) = open(path).map_err(unreadable)?;
        let (source, length) = (Source::File(file), length.unwrap_or_default());
        Ok(if npz::is_npz(&start) {
            npy::shape(&npz::extract(source, length, Some(array), START)?.bytes)
        } else if safetensors::is_safetensors(&start) {
            Some(safetensors::find(source, length, Some(array))?.shape)
        } else {
            npy::shape(&start)
        })
    };
    stated().map_err(|problem: Problem| problem.in_file(path.display()))
}

/// The [stated shape](stated_shape), or else that of the only one among `layouts` that the file can be read for. It
/// is an error if there is none.
pub fn shape_among(path: &Path, array: &str, layouts: &[Layout]) -> Result<Option<Vec<usize>>, Error> {
    let stated = stated_shape(path, array)?;
    if stated.is_some() || !path.is_file() {
        return Ok(stated);
    }
    let readings =
        layouts.iter().filter_map(|layout| Some((read(path, layout).ok()?.notes.len(), &layout.shape)));
    let mut readings: Vec<_> = readings.collect();
    readings.sort();
    readings.dedup();
    // A reading that skips less of the text is the likelier one.
    Ok(match readings[..] {
        [(notes, _), (next, _), ..] if notes == next => None,
        [(_, shape), ..] => Some(shape.clone()),
        [] => {
            let shapes: Vec<_> = layouts.iter().map(|layout| format!("{:?}", layout.shape)).collect();
            let example = layouts.first().and_then(|first| read(path, first).err()).map(|error| error.cause);
            let cause = format!(
                "it fits none of the shapes {}; for the first, {}",
                shapes.join(", "),
                example.unwrap_or_default()
            );
            return Err(Problem::new(cause).in_file(path.display()));
        }
    })
}
