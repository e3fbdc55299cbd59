//! The code and the events behind a program's foreign steps.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex};

use graphlaunch_ir::{Foreign, ForeignKind, Number};

use crate::backend::{self, BackendError, Callback, Capture, Event, Stream, Work};
use crate::lock;
use crate::ordering::Footprint;

/// A foreign step's operands and values, in its own order, for one execution.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// Where each operand's contents are.
    pub ranges: Vec<Range<u64>>,
    /// Each value.
    pub values: Vec<Number>,
    /// Whether the ranges are a copy in pinned memory, which needs no driver call to read.
    pub staged: bool,
}

/// Bit for bit, so that 0.0 is not -0.0 and a NaN is itself.
impl PartialEq for Resolved {
    fn eq(&self, other: &Self) -> bool {
        let bits = |number: &Number| (number.as_whole(), number.as_real().to_bits());
        self.ranges == other.ranges && self.values.iter().map(bits).eq(other.values.iter().map(bits))
    }
}

/// A user's closure. It does not panic. A break ends the innermost loop after its present pass.
pub type Code = Arc<dyn Fn(&Resolved) -> backend::Result<ControlFlow<()>> + Send + Sync>;

/// What one foreign step needs besides its operands.
#[derive(Clone)]
pub enum Attachment {
    /// Code that queues work on this stream.
    Capture(Arc<dyn Stream>, Code),
    /// The code of a callback, a break or a read-back.
    Host(Code),
    /// The event to mark or to wait for.
    Event(Arc<dyn Event>),
}

type CallbackKey = (usize, Vec<Range<u64>>);

pub(crate) struct Attachments {
    pub table: Vec<Attachment>,
    footprint: Arc<Footprint>,
    /// The driver holds only their addresses, so they stay until the executor goes.
    callbacks: Mutex<HashMap<CallbackKey, Arc<Callback>>>,
}

const MISMATCH: &str = "internal error: a foreign step has the wrong kind of attachment";

impl Attachments {
    pub fn new(table: Vec<Attachment>, footprint: Arc<Footprint>) -> Self {
        Self { table, footprint, callbacks: Mutex::default() }
    }

    /// The work of a foreign step that is a node.
    pub fn work(
        &self,
        foreign: &Foreign,
        resolved: Resolved,
        label: &Arc<str>,
    ) -> Result<Work, &'static str> {
        Ok(match (foreign.kind, &self.table[foreign.id]) {
            (ForeignKind::Record, Attachment::Event(event)) => Work::Record(event.clone()),
            (ForeignKind::Wait, Attachment::Event(event)) => Work::Wait(event.clone()),
            (ForeignKind::Capture, Attachment::Capture(stream, code)) => {
                let code = code.clone();
                Work::Capture(Capture {
                    stream: stream.clone(),
                    enqueue: Arc::new(move || code(&resolved).map(drop)),
                })
            }
            (ForeignKind::Callback, Attachment::Host(code)) => {
                let mut callbacks = lock(&self.callbacks);
                Work::Callback(
                    callbacks
                        .entry((foreign.id, resolved.ranges.clone()))
                        .or_insert_with(|| self.callback(code, resolved, label))
                        .clone(),
                )
            }
            _ => return Err(MISMATCH),
        })
    }

    /// Nothing can stop the device, so an error is kept for whoever waits, and later callbacks do nothing.
    fn callback(&self, code: &Code, resolved: Resolved, label: &Arc<str>) -> Arc<Callback> {
        let (code, footprint, label) = (code.clone(), self.footprint.clone(), label.clone());
        Arc::new(Callback(Box::new(move || {
            let has_failed = lock(&footprint.failure).is_some();
            if !has_failed && let Err(error) = code(&resolved) {
                *lock(&footprint.failure) =
                    Some((BackendError { task: Some(label.clone()), ..error }, false));
            }
        })))
    }

    /// Runs the code of a break or a read-back on this thread.
    pub fn call(&self, foreign: &Foreign, resolved: &Resolved) -> backend::Result<ControlFlow<()>> {
        match &self.table[foreign.id] {
            Attachment::Host(code) => code(resolved),
            _ => Err(BackendError::new(backend::Failure::Foreign, MISMATCH)),
        }
    }
}
