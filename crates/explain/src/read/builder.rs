//! What the readers of all formats share.

use foldhash::HashMap;
use graphlaunch_names::{printable, readable};

use crate::ranges::Range;
use crate::span::Span;
use crate::trace::{Call, Role, Trace};

/// A bound in microseconds that no real timestamp reaches. Sums of times below it stay finite.
const FOR_EVER: f64 = 1e17;

#[derive(Default)]
pub struct Builder {
    pub trace: Trace,
    /// Each raw name's index, and what a call of that name does.
    functions: HashMap<Vec<u8>, (u32, Role)>,
    ranges: HashMap<Vec<u8>, u32>,
}

impl Builder {
    /// An event's time. One that has none is counted as unreadable.
    pub fn span(&mut self, start: Option<f64>, length: Option<f64>) -> Option<Span> {
        let usable = start
            .zip(length)
            .filter(|(start, length)| start.abs() < FOR_EVER && (0.0..FOR_EVER).contains(length))
            // CUPTI's way of saying that it could not time something.
            .filter(|&times| times != (0.0, 0.0));
        self.trace.unreadable += usize::from(usable.is_none());
        usable.map(|(start, length)| Span::new(start, start + length))
    }

    /// The name of a kernel, a copy or a call.
    pub fn function(&mut self, raw: &[u8]) -> (u32, Role) {
        self.functions.get(raw).copied().unwrap_or_else(|| {
            let name = readable(&String::from_utf8_lossy(raw));
            let entry = (self.trace.names.len() as u32, Role::of(&name));
            self.trace.names.push(name);
            self.functions.insert(raw.into(), entry);
            entry
        })
    }

    pub fn call(&mut self, raw: &[u8], span: Span, (process, thread): (u32, u32), correlation: Option<u64>) {
        let (name, role) = self.function(raw);
        self.trace.calls.push(Call { span, name, process, thread, correlation, role, work: None });
    }

    pub fn range(&mut self, raw: &[u8], span: Span, (process, thread): (u32, u32), is_operator: bool) {
        // PyTorch's `emit_nvtx` numbers its operators, and the user's annotations with them.
        let numbered = [&b", seq = "[..], b", op_id = "]
            .map(|mark| raw.windows(mark.len()).position(|part| part == mark));
        let raw = &raw[..numbered.into_iter().flatten().min().unwrap_or(raw.len())];
        if raw.is_empty() {
            return;
        }
        let is_pytorchs = raw.starts_with(b"aten::") || raw.starts_with(b"autograd::");
        self.trace.is_python |= is_pytorchs;
        let name = self.ranges.get(raw).copied().unwrap_or_else(|| {
            let name = printable(&String::from_utf8_lossy(raw)).replace(['\n', '\t'], " ");
            self.trace.names.push(name.trim_start_matches("autograd::engine::evaluate_function: ").into());
            *self.ranges.entry(raw.into()).or_insert(self.trace.names.len() as u32 - 1)
        });
        let is_operator = is_operator || is_pytorchs;
        self.trace.ranges.all.push(Range { span, name, process, thread, is_operator, parent: None });
    }

    /// Takes one of CUPTI's records of time that the program did not ask to spend.
    pub fn overhead(&mut self, name: &[u8], span: Span, process: u32) {
        match name {
            b"Lazy Function Loading" | b"Runtime Triggered Module Loading" => {
                self.trace.loads.push((process, span))
            }
            b"Activity Buffer Request" | b"Instrumentation" | b"Resource" => {
                self.trace.profiler_stalls.push((process, span))
            }
            _ => {}
        }
    }
}
