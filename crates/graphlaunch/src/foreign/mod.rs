//! Running the user's closures: what they declare, and what they are given.

mod scope;
mod uses;

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{BackendError, Failure};
use graphlaunch_runtime::{Code, lock};

use self::scope::Scope;
pub use self::scope::{CaptureScope, HostScope};
pub use self::uses::Uses;
use crate::Result;
pub(crate) use crate::closure::ClosureKind;
use crate::closure::inside;

/// A closure in the runtime's form, in which an error or a panic is an error of the run.
pub(crate) fn wrap(
    uses: &Uses,
    place: ClosureKind,
    code: impl FnMut(Scope<'_>) -> Result<ControlFlow<()>> + Send + 'static,
) -> Code {
    let (uses, code) = (uses.clone(), Mutex::new(code));
    Arc::new(move |resolved| {
        let outcome = inside(place, || {
            catch_unwind(AssertUnwindSafe(|| lock(&code)(Scope { uses: &uses, resolved, place })))
        });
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
