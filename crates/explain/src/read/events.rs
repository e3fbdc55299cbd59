//! From Chrome trace events to a [`Trace`]. Profilers and their versions differ, so fields are read loosely.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::builder::Builder;
use crate::trace::{Kind, Profiler, Route, Shape, StreamKind, Trace, Work};

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a trace event, which is an object")]
pub struct Event<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    #[serde(borrow)]
    cat: Text<'a>,
    #[serde(borrow)]
    ph: Text<'a>,
    pid: Number,
    tid: Number,
    ts: Number,
    dur: Number,
    #[serde(borrow)]
    args: Option<Arguments<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    device: Number,
    stream: Number,
    correlation: Number,
    grid: Number,
    block: Number,
    bytes: Number,
    #[serde(rename = "registers per thread")]
    registers: Number,
    #[serde(rename = "shared memory")]
    shared: Number,
    #[serde(rename = "graph id")]
    graph: Number,
    #[serde(borrow, rename = "stream kind")]
    stream_kind: Text<'a>,
}

impl Builder {
    pub fn event(&mut self, event: &Event<'_>) {
        let none = Arguments::default();
        let arguments = event.args.as_ref().unwrap_or(&none);
        let process = event.pid.whole();
        let stream_kind = match &*arguments.stream_kind.0 {
            b"legacy default" => Some(StreamKind::LegacyDefault),
            b"blocking" => Some(StreamKind::Blocking),
            _ => None,
        };
        self.trace.streams.extend(stream_kind.map(|kind| ((process, arguments.stream.whole()), kind)));

        // The capitals are those of PyTorch before 1.13.
        let kind = match &*event.cat.0 {
            _ if &*event.ph.0 != b"X" => return,
            b"kernel" | b"Kernel" => Some(Kind::Kernel(Shape {
                blocks: arguments.grid.0.unwrap_or(0.0) as u64,
                threads: arguments.block.whole(),
                registers: arguments.registers.whole(),
                shared: arguments.shared.whole(),
            })),
            b"gpu_memcpy" | b"Memcpy" => Some(copy(&String::from_utf8_lossy(&event.name.0), arguments)),
            b"gpu_memset" | b"Memset" => Some(Kind::Fill),
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"overhead" => None,
            b"user_annotation" | b"cpu_op" | b"Operator" => None,
            b"cuda_profiler_range" => return self.trace.has_counters = true,
            _ => return,
        };
        let Some(span) = self.span(event.ts.0, event.dur.0) else { return };
        let correlation = arguments.correlation.0.map(|id| id as u64);
        if let Some(kind) = kind {
            let (name, _) = self.function(&event.name.0);
            self.trace.works.push(Work {
                span,
                name,
                process,
                device: arguments.device.whole(),
                stream: arguments.stream.0.or(event.tid.0).unwrap_or(0.0) as u32,
                correlation,
                call: None,
                in_graph: arguments.graph.whole() != 0,
                graph: arguments.graph.whole(),
                kind,
            });
            return;
        }
        let (name, thread) = (&event.name.0, (process, event.tid.whole()));
        match &*event.cat.0 {
            b"overhead" => self.overhead(name, span, process),
            b"user_annotation" => self.range(name, span, thread, false),
            b"cpu_op" | b"Operator" => self.range(name, span, thread, true),
            _ => self.call(name, span, thread, correlation),
        }
    }

    pub fn finish_events(self) -> Trace {
        let mut trace = self.trace;
        if let Some(recorder) = &trace.recorder {
            (trace.profiler, trace.is_python) = (Profiler::Graphlaunch, recorder.python);
        } else {
            // PyTorch traces one process, and puts other things in `pid`.
            let only = trace.calls.first().map_or(0, |call| call.process);
            trace.works.iter_mut().for_each(|work| work.process = only);
            trace.calls.iter_mut().for_each(|call| call.process = only);
            trace.ranges.all.iter_mut().for_each(|range| range.process = only);
            trace.loads.iter_mut().chain(&mut trace.profiler_stalls).for_each(|(process, _)| *process = only);
        }
        trace.link();
        trace
    }
}

/// Reads a name such as `Memcpy HtoD (Pageable -> Device)`.
fn copy(name: &str, arguments: &Arguments<'_>) -> Kind {
    let route = match name.split(' ').nth(1) {
        Some("HtoD" | "HtoA") => Route::Upload,
        Some("DtoH" | "AtoH") => Route::Download,
        _ => Route::Other,
    };
    Kind::Copy { route, pageable: name.contains("Pageable"), bytes: arguments.bytes.0.unwrap_or(0.0) as u64 }
}

/// A string that need not be valid UTF-8, which PyTorch's are not always.
#[derive(Default)]
struct Text<'a>(Cow<'a, [u8]>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Loose;
        impl<'de> Visitor<'de> for Loose {
            type Value = Cow<'de, [u8]>;
            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a string")
            }
            fn visit_none<E>(self) -> Result<Self::Value, E> {
                Ok(Cow::default())
            }
            fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
                input.deserialize_bytes(self)
            }
            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(bytes.into())
            }
            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(bytes.to_vec().into())
            }
        }
        input.deserialize_option(Loose).map(Self)
    }
}

/// A number, one at the end of a string such as `stream 7`, or the product of a list. Anything else is none.
#[derive(Clone, Copy, Default)]
struct Number(Option<f64>);

impl Number {
    fn whole(self) -> u32 {
        self.0.unwrap_or(0.0) as i64 as u32
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Loose;
        impl<'de> Visitor<'de> for Loose {
            type Value = Option<f64>;
            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a number")
            }
            fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
                Ok(Some(number))
            }
            fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
                Ok(Some(number as f64))
            }
            fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
                Ok(Some(number as f64))
            }
            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(text.split_whitespace().next_back().and_then(|word| word.parse().ok()))
            }
            fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
                Ok(None)
            }
            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(None)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                IgnoredAny.visit_map(map).map(|_| None)
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let mut product = Some(1.0);
                while let Some(Number(factor)) = list.next_element()? {
                    product = product.zip(factor).map(|(a, b)| a * b);
                }
                Ok(product)
            }
        }
        input.deserialize_any(Loose).map(Self)
    }
}
