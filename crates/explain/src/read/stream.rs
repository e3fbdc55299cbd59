//! Steps through JSON that may be too large to hold, handing one value at a time to `serde_json`.
//!
//! Its own reader interface goes byte by byte, which is several times slower.

use std::io::{ErrorKind, Read};

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};

use super::ReadError;

const CHUNK: usize = 1 << 20;
/// No number is longer, so one that is parsed has not been cut in two.
const LOOK_AHEAD: usize = 1 << 10;

/// Why there is no next thing.
pub enum Stop {
    /// The input has ended.
    End,
    Error(ReadError),
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        Self::Error(error)
    }
}

pub struct Stream<R> {
    input: R,
    buffer: Vec<u8>,
    at: usize,
    exhausted: bool,
    /// The lines that have left the buffer.
    lines: usize,
}

/// The value that `bytes` start with, and its length.
pub fn first_value<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    let value = values.next().unwrap_or_else(|| Err(Error::custom("expected a value")))?;
    Ok((value, values.byte_offset()))
}

fn count_lines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

impl<R: Read> Stream<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), at: 0, exhausted: false, lines: 0 }
    }

    fn refill(&mut self) -> Result<(), Stop> {
        self.lines += count_lines(&self.buffer[..self.at]);
        self.buffer.drain(..std::mem::take(&mut self.at));
        // Doubling keeps the cost of a huge value linear.
        let wanted = CHUNK.max(self.buffer.len());
        match (&mut self.input).take(wanted as u64).read_to_end(&mut self.buffer) {
            Ok(count) => self.exhausted = count < wanted,
            // A gzip file that was cut short.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.exhausted = true,
            Err(error) => return Err(ReadError::Io(error).into()),
        }
        Ok(())
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            if self.buffer.len() - self.at < LOOK_AHEAD && !self.exhausted {
                self.refill()?;
            }
            match self.buffer.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(byte) => return Ok(*byte),
                None => return Err(Stop::End),
            }
        }
    }

    /// Passes `mark` if it is next.
    pub fn eat(&mut self, mark: u8) -> Result<bool, Stop> {
        let found = self.peek()? == mark;
        self.at += usize::from(found);
        Ok(found)
    }

    pub fn expect(&mut self, mark: u8) -> Result<(), Stop> {
        if self.eat(mark)? { Ok(()) } else { Err(self.damaged(format!("expected `{}`", char::from(mark)))) }
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T, Stop> {
        self.parse(|bytes| first_value(bytes))
    }

    /// Consumes a value. `parse` gives it with its length, and is tried again if the bytes ran out.
    pub fn parse<T>(
        &mut self,
        mut parse: impl FnMut(&[u8]) -> serde_json::Result<(T, usize)>,
    ) -> Result<T, Stop> {
        self.peek()?;
        loop {
            match parse(&self.buffer[self.at..]) {
                Ok((value, length)) => {
                    self.at += length;
                    return Ok(value);
                }
                Err(error) if error.is_eof() && self.exhausted => return Err(Stop::End),
                Err(error) if error.is_eof() => self.refill()?,
                Err(error) => {
                    // Its position counts from the value's start.
                    self.lines += error.line().saturating_sub(1);
                    let text = error.to_string();
                    return Err(self.damaged(text.rsplit_once(" at line ").map_or(&*text, |(what, _)| what)));
                }
            }
        }
    }

    pub fn damaged(&self, what: impl ToString) -> Stop {
        let line = self.lines + count_lines(&self.buffer[..self.at]) + 1;
        ReadError::Damaged { line, what: what.to_string() }.into()
    }
}
