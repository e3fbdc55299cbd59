//! Which of the user's closures this thread is inside, and what it must not do there.

use std::cell::Cell;

use crate::{Error, Result};

/// Where a closure runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClosureKind {
    Capture,
    Callback,
    Reader,
    Break,
}

thread_local! {
    static INSIDE: Cell<Option<ClosureKind>> = const { Cell::new(None) };
}

/// Refuses `doing`, which waits for the device or allocates, inside a closure that must not.
pub(crate) fn check_may_wait(doing: &str) -> Result<()> {
    let (inside, remedy) = match INSIDE.get() {
        None | Some(ClosureKind::Break) => return Ok(()),
        Some(ClosureKind::Capture) => (
            "captured code, which only queues work",
            "do it before recording, or in a `host` or `read_back` step",
        ),
        Some(ClosureKind::Callback) => (
            "a callback, which must not call CUDA",
            "use its scope to reach pinned buffers, or use a `host` step",
        ),
        Some(ClosureKind::Reader) => ("a read-back, while its loop is running", "use a `host` step"),
    };
    Err(Error::input(format!("cannot {doing} inside {inside}; {remedy}")))
}

/// Calls `code`, which must not unwind, as a closure of this `kind`.
pub(crate) fn inside<T>(kind: ClosureKind, code: impl FnOnce() -> T) -> T {
    let outer = INSIDE.replace(Some(kind));
    let result = code();
    INSIDE.set(outer);
    result
}
