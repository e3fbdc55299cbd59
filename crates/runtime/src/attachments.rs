//! The code, the kernels and the events behind a program's foreign steps.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex};

use graphlaunch_ir::{BorrowedId, CaptureId, EventId, HostCodeId, Number, PrimaryMap};

use crate::backend::{self, BackendError, Callback, Capture, Event, Function, Stream};
use crate::lock;
use crate::ordering::Footprint;

/// A closure's operands and values, in its step's order, for one execution.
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

/// A user's closure. It does not panic. Returning `Break` ends the innermost loop after its present pass.
pub type Code = Arc<dyn Fn(&Resolved) -> backend::Result<ControlFlow<()>> + Send + Sync>;

/// Code that queues work on a stream.
#[derive(Clone)]
pub struct CaptureCode {
    /// The stream.
    pub stream: Arc<dyn Stream>,
    /// The code.
    pub code: Code,
}

impl CaptureCode {
    /// The code with its operands and values settled.
    pub fn bind(&self, resolved: Resolved) -> Capture {
        let code = self.code.clone();
        Capture { stream: self.stream.clone(), enqueue: Arc::new(move || code(&resolved).map(drop)) }
    }
}

/// What the ids in a program's foreign steps stand for.
#[derive(Clone, Default)]
pub struct Attachments {
    /// The code of captures.
    pub captures: PrimaryMap<CaptureId, CaptureCode>,
    /// The code of callbacks, breaks and read-backs.
    pub host_code: PrimaryMap<HostCodeId, Code>,
    /// The events that steps mark or wait for.
    pub events: PrimaryMap<EventId, Arc<dyn Event>>,
    /// The kernels of subgraphs.
    pub borrowed: PrimaryMap<BorrowedId, Arc<dyn Function>>,
}

/// A callback's code, and the memory that it is given.
type CallbackKey = (HostCodeId, Vec<Range<u64>>);

/// The callbacks that an executor has given out. The driver holds only their addresses, so they stay until the
/// executor goes.
pub(crate) struct Callbacks {
    footprint: Arc<Footprint>,
    made: Mutex<HashMap<CallbackKey, Arc<Callback>>>,
}

impl Callbacks {
    pub fn new(footprint: Arc<Footprint>) -> Self {
        Self { footprint, made: Mutex::default() }
    }

    /// Nothing can stop the device, so an error is kept for whoever waits, and later callbacks do nothing.
    pub fn get(&self, id: HostCodeId, code: &Code, resolved: Resolved, label: &Arc<str>) -> Arc<Callback> {
        let key = (id, resolved.ranges.clone());
        let make = || {
            let (code, footprint, label) = (code.clone(), self.footprint.clone(), label.clone());
            Arc::new(Callback(Box::new(move || {
                if !footprint.has_failed()
                    && let Err(error) = code(&resolved)
                {
                    footprint.fail(BackendError { task: Some(label.clone()), ..error });
                }
            })))
        };
        lock(&self.made).entry(key).or_insert_with(make).clone()
    }
}
