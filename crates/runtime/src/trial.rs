//! Tries captured code out before a graph relies on it.

use std::cell::Cell;

use graphlaunch_ir::captured;

use crate::backend::{Backend, BackendError, Capture, Failure, Result};

thread_local! {
    /// During the trials that decide how a stage is run, whether their code allows replays.
    static ALLOWS_REPLAYS: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Whether captured code is being called to decide how its stage is run. The work that it queues now never runs.
pub fn is_deciding_trial() -> bool {
    ALLOWS_REPLAYS.get().is_some()
}

/// Lets code in such a trial say that it must be called on every pass. Its stage is then launched plainly.
pub fn forbid_replays() {
    ALLOWS_REPLAYS.set(ALLOWS_REPLAYS.get().map(|_| false));
}

/// Runs `trials`, and also gives whether all of their code allows replays.
pub(crate) fn deciding<T>(trials: impl FnOnce() -> T) -> (T, bool) {
    let outer = ALLOWS_REPLAYS.replace(Some(true));
    let result = trials();
    (result, ALLOWS_REPLAYS.replace(outer) == Some(true))
}

/// What `capture` queues, which is not run. Work that a replay could not repeat is refused.
pub fn try_out(backend: &dyn Backend, capture: &Capture) -> Result<captured::Graph> {
    let graph = backend.read_capture(capture)?;
    if graph.all_work().iter().any(|work| work.uses_pageable_memory()) {
        let message = "the code copies to or from ordinary host memory, which every replay would use again, long after it is gone. \
                       To copy now, write the buffer before recording; to copy on every run, use a pinned buffer";
        return Err(BackendError::new(Failure::Foreign, message));
    }
    Ok(graph)
}
