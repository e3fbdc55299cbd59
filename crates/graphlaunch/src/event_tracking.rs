//! Turns cudarc's tracking of events off while code queues work that may be captured.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ::cudarc::driver::CudaContext;
use graphlaunch_runtime::lock;

use crate::{Error, Result};

/// For each context whose event tracking is off, the number of captures that need it off.
static SUSPENDED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

struct Suspension<'a>(&'a Arc<CudaContext>);

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        let (mut suspended, key) = (lock(&SUSPENDED), Arc::as_ptr(self.0) as usize);
        match suspended.remove(&key) {
            // SAFETY: it was on before, and the graph orders the work that was queued meanwhile.
            Some(1) => unsafe { self.0.enable_event_tracking() },
            others => suspended.extend(others.map(|count| (key, count - 1))),
        }
    }
}

/// Runs `code` with the context's event tracking off. A captured event cannot be waited for later, and
/// a capture cannot wait for an earlier one, so with it on, either would fail long after its cause.
pub(crate) fn untracked<T>(context: &Arc<CudaContext>, code: impl FnOnce() -> Result<T>) -> Result<T> {
    let _suspension = {
        let (mut suspended, key) = (lock(&SUSPENDED), Arc::as_ptr(context) as usize);
        if context.is_event_tracking() || suspended.contains_key(&key) {
            *suspended.entry(key).or_default() += 1;
            // SAFETY: whoever recorded the capture vouched that no other thread is using the context.
            unsafe { context.disable_event_tracking() };
        }
        Suspension(context)
    };
    // cudarc keeps some errors for its next call, which would be far from their cause.
    let result = code();
    context.check_err().map_err(Error::from).and(result)
}
