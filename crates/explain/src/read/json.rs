//! Reads Chrome trace JSON, as graphlaunch's tracer and PyTorch's profiler write it.

use std::io::Read;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::builder::Builder;
use super::events::Event;
use super::stream::{self, Stop, Stream};
use super::{FORMAT, ReadError};
use crate::trace::Trace;

pub fn read(input: impl Read) -> Result<Trace, ReadError> {
    let mut reader = Reader { stream: Stream::new(input), builder: Builder::default(), began: false };
    let truncated = match reader.document() {
        Ok(()) if reader.began => false,
        Ok(()) => return Err(ReadError::NotATrace("it has no `traceEvents`")),
        Err(Stop::End) if reader.began => true,
        Err(Stop::End) => return Err(ReadError::NotATrace("it is empty, or truncated before any event")),
        Err(Stop::Error(error)) => return Err(error),
    };
    Ok(Trace { truncated, ..reader.builder.finish_events() })
}

struct Reader<R> {
    stream: Stream<R>,
    builder: Builder,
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
            return Err(ReadError::NotATrace("it is neither JSON nor SQLite").into());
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
        let trace = &mut self.builder.trace;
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
                self.builder.event(&event);
                Ok(((), length))
            })?;
            self.stream.eat(b',')?;
        }
        Ok(())
    }
}
