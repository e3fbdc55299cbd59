//! Reads Chrome trace JSON, as graphlaunch's tracer and PyTorch's profiler write it.

mod events;
mod stream;

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;
use serde::de::IgnoredAny;
use serde_json::Value;

use self::events::{Event, Events};
use self::stream::{Stop, Stream};
use crate::trace::Trace;

/// The newest format of graphlaunch's own traces. Every older one must stay readable.
const FORMAT: u64 = 1;

/// Why a trace could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The bytes could not be had.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// It is some other kind of file.
    #[error(
        "it is not a trace: {0}. Give the Chrome trace JSON that `graphlaunch explain --trace` or \
         PyTorch's `export_chrome_trace` writes, or put `--` before a program to run it"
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
    /// A later version of graphlaunch wrote it.
    #[error("it has trace format {0}, and this graphlaunch reads up to {FORMAT}. Install a newer one")]
    TooNew(u64),
}

impl Trace {
    /// Reads a trace, plain or gzipped. One that is cut short is read as far as it goes.
    pub fn read(input: impl Read) -> Result<Self, ReadError> {
        let mut reader =
            Reader { stream: Stream::new(decode(input)?), events: Events::default(), began: false };
        let truncated = match reader.document() {
            Ok(()) if reader.began => false,
            Ok(()) => return Err(ReadError::NotATrace("it has no `traceEvents`")),
            Err(Stop::End) if reader.began => true,
            Err(Stop::End) => return Err(ReadError::NotATrace("it is empty, or truncated before any event")),
            Err(Stop::Error(error)) => return Err(error),
        };
        Ok(Self { truncated, ..reader.events.finish() })
    }
}

/// Undoes gzip, and what Windows tools do to text.
fn decode<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, input) = peek(Box::new(input))?;
    let (start, mut input) = match start[..] {
        [0x1f, 0x8b, ..] => peek(Box::new(MultiGzDecoder::new(input)))?,
        _ => (start, input),
    };
    let unit = match start[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        [0xef, 0xbb, 0xbf] => return input.read_exact(&mut [0; 3]).map(|()| input),
        _ => return Ok(input),
    };
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    let units: Vec<u16> = bytes.as_chunks().0.iter().skip(1).copied().map(unit).collect();
    Ok(Box::new(Cursor::new(String::from_utf16_lossy(&units))))
}

/// The first three bytes, and all of the input.
fn peek<'a>(mut input: Box<dyn Read + 'a>) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    (&mut input).take(3).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

struct Reader<R> {
    stream: Stream<R>,
    events: Events,
    /// Whether the list of events has been reached.
    began: bool,
}

impl<R: Read> Reader<R> {
    fn document(&mut self) -> Result<(), Stop> {
        if self.stream.eat(b'[')? {
            self.events()?;
        } else if self.stream.eat(b'{')? {
            while !self.stream.eat(b'}')? {
                self.entry()?;
                self.stream.eat(b',')?;
            }
        } else {
            return Err(ReadError::NotATrace("it is not JSON (Nsight's reports cannot be read)").into());
        }
        match self.stream.peek() {
            Ok(_) if self.began => Err(self.stream.damaged("more follows the end of the trace")),
            Ok(_) | Err(Stop::End) => Ok(()),
            Err(other) => Err(other),
        }
    }

    fn entry(&mut self) -> Result<(), Stop> {
        let key: String = self.stream.value()?;
        self.stream.expect(b':')?;
        let version = |value: Value| value.as_u64().and_then(|number| number.try_into().ok());
        let trace = &mut self.events.trace;
        match key.as_str() {
            "traceEvents" => self.stream.expect(b'[').and_then(|()| self.events())?,
            "deviceProperties" => {
                trace.devices = serde_json::from_value(self.stream.value()?).unwrap_or_default()
            }
            "cuda_driver_version" => trace.driver_version = version(self.stream.value()?),
            "cuda_runtime_version" => trace.runtime_version = version(self.stream.value()?),
            "graphlaunch" => {
                let header: Value = self.stream.value()?;
                if let Some(format) = header["format"].as_u64().filter(|format| *format > FORMAT) {
                    return Err(ReadError::TooNew(format).into());
                }
                trace.recorder =
                    serde_json::from_value(header).map_err(|error| self.stream.damaged(error))?;
            }
            _ => drop(self.stream.value::<IgnoredAny>()?),
        }
        Ok(())
    }

    fn events(&mut self) -> Result<(), Stop> {
        self.began = true;
        while !self.stream.eat(b']')? {
            self.stream.parse(|bytes| {
                let (event, length) = stream::first_value::<Event<'_>>(bytes)?;
                self.events.add(&event);
                Ok(((), length))
            })?;
            self.stream.eat(b',')?;
        }
        Ok(())
    }
}
