//! Tries captured code out before a graph relies on it.

use graphlaunch_ir::captured;

use crate::backend::{Backend, BackendError, Capture, Failure, Result};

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
