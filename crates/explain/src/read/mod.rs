//! Reads a trace in any of the formats, which it tells apart by their first bytes.

mod builder;
mod events;
mod json;
mod nsight;
mod stream;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::trace::Trace;

/// The newest format of graphlaunch's own traces. Every older one must stay readable.
const FORMAT: u64 = 1;
const SQLITE: &[u8] = b"SQLite format 3\0";
const NSIGHT_REPORT: &[u8] = b"NVIDIA Tegra Pro";

/// Why a trace could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The bytes could not be had.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// It is some other kind of file.
    #[error(
        "it is not a trace: {0}. Give the Chrome trace JSON that `graphlaunch explain --trace` or \
         PyTorch's `export_chrome_trace` writes or an SQLite export of Nsight Systems, or put `--` before a program to run it"
    )]
    NotATrace(&'static str),
    /// It starts as a trace, and goes wrong.
    #[error("its JSON is damaged at line {line}: {what}")]
    Damaged {
        /// The line, from 1.
        line: usize,
        /// What is wrong there.
        what: String,
    },
    /// It starts as an SQLite file, and goes wrong.
    #[error("its database is damaged or cut short ({0}). Export it again with `nsys export --type sqlite`")]
    Database(String),
    /// It is in the format that only Nsight Systems itself reads.
    #[error("it is a report of Nsight Systems, which must first be exported to SQLite")]
    NsightReport,
    /// A later version of graphlaunch wrote it.
    #[error("it has trace format {0}, and this graphlaunch reads up to {FORMAT}. Install a newer one")]
    TooNew(u64),
}

impl Trace {
    /// Reads a trace, plain or gzipped. JSON that is cut short is read as far as it goes.
    pub fn read(input: impl Read) -> Result<Self, ReadError> {
        let (start, input) = peek(Box::new(input))?;
        let is_gzipped = start.starts_with(&[0x1f, 0x8b]);
        let (start, input) =
            if is_gzipped { peek(Box::new(MultiGzDecoder::new(input)))? } else { (start, input) };
        match &start[..] {
            SQLITE => nsight::read_copy(input),
            NSIGHT_REPORT if is_gzipped => Err(ReadError::NotATrace(
                "it is a report of Nsight Systems that must first be unpacked with gunzip",
            )),
            NSIGHT_REPORT => Err(ReadError::NsightReport),
            _ => json::read(as_utf8(&start, input)?),
        }
    }

    /// The same for a file, which spares a database from being copied.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let file = File::open(path)?;
        let is_regular = file.metadata()?.is_file();
        let (start, input) = peek(Box::new(file))?;
        if start == SQLITE && is_regular {
            return nsight::read_file(path);
        }
        let has_reports_name =
            path.extension().is_some_and(|ending| ending == "nsys-rep" || ending == "qdrep");
        Self::read(input).map_err(|error| match error {
            ReadError::NotATrace(_) if has_reports_name => ReadError::NsightReport,
            other => other,
        })
    }
}

/// Undoes what Windows tools do to text.
fn as_utf8<'a>(start: &[u8], mut input: Box<dyn Read + 'a>) -> io::Result<Box<dyn Read + 'a>> {
    let unit = match start[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        [0xef, 0xbb, 0xbf, ..] => return input.read_exact(&mut [0; 3]).map(|()| input),
        _ => return Ok(input),
    };
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    let units: Vec<u16> = bytes.as_chunks().0.iter().skip(1).copied().map(unit).collect();
    Ok(Box::new(Cursor::new(String::from_utf16_lossy(&units))))
}

/// The first bytes, and all of the input.
fn peek<'a>(mut input: Box<dyn Read + 'a>) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    (&mut input).take(SQLITE.len() as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}
