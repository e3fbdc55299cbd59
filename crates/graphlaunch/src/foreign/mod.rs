//! Running the user's closures: what they declare, what they are given, and what they may not do.

mod difference;
mod scope;
mod uses;

use std::cell::Cell;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{BackendError, Failure};
use graphlaunch_runtime::{Code, lock};

pub(crate) use self::difference::{changed, repeats};
use self::scope::Scope;
pub use self::scope::{CaptureScope, HostScope};
pub use self::uses::Uses;
use crate::{Error, Result};

/// Where a closure runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Capture,
    Callback,
    Reader,
    Break,
}

thread_local! {
    static INSIDE: Cell<Option<Place>> = const { Cell::new(None) };
}

/// Refuses `doing`, which waits for the device or allocates, inside a closure that must not.
pub(crate) fn check_may_wait(doing: &str) -> Result<()> {
    let (inside, remedy) = match INSIDE.get() {
        None | Some(Place::Break) => return Ok(()),
        Some(Place::Capture) => (
            "captured code, which only queues work",
            "do it before recording, or in a `host` or `read_back` step",
        ),
        Some(Place::Callback) => (
            "a callback, which must not call CUDA",
            "use its scope to reach pinned buffers, or use a `host` step",
        ),
        Some(Place::Reader) => ("a read-back, while its loop is running", "use a `host` step"),
    };
    Err(Error::input(format!("cannot {doing} inside {inside}; {remedy}")))
}

/// A closure in the runtime's form, in which an error or a panic is an error of the run.
pub(crate) fn wrap(
    uses: &Uses,
    place: Place,
    code: impl FnMut(Scope<'_>) -> Result<ControlFlow<()>> + Send + 'static,
) -> Code {
    let (uses, code) = (uses.clone(), Mutex::new(code));
    Arc::new(move |resolved| {
        let outer = INSIDE.replace(Some(place));
        let outcome = catch_unwind(AssertUnwindSafe(|| lock(&code)(Scope { uses: &uses, resolved, place })));
        INSIDE.set(outer);
        let message = match outcome {
            Ok(Ok(flow)) => return Ok(flow),
            Ok(Err(error)) => return Err(error.into_backend()),
            Err(panic) => {
                let text = panic
                    .downcast_ref::<&str>()
                    .copied()
                    .or(panic.downcast_ref::<String>().map(String::as_str));
                format!("the code panicked: {}", text.unwrap_or("no message"))
            }
        };
        Err(BackendError::new(Failure::Foreign, message))
    })
}
