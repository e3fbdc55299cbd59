//! Executes graphlaunch schedules over a back end.
//!
//! The runtime decides when a graph is worth building, keeps the graphs, patches what changes between
//! replays, and orders runs against each other and against the host. It never names a driver call.

mod arena;
mod attachments;
pub mod backend;
mod batch;
mod bindings;
mod calibrate;
mod context;
mod error;
mod executor;
mod ordering;
mod paced;
mod pool;
mod run;
mod stage;
mod tasks;
mod trial;
mod watch;

pub use attachments::{Attachments, CaptureCode, Code, Resolved};
pub use backend::Backend;
pub use context::Context;
pub use error::RunError;
pub use executor::{Executor, Policy, Setup};
pub use pool::{Pool, PoolCounts};
pub use run::{Counts, LoopCounts};
pub use stage::TrialCapture;
pub use tasks::LoadedKernel;
pub use trial::{forbid_replays, is_deciding_trial, try_out};
pub use watch::{Observer, Progress};

/// Locks a mutex whose data stays consistent even if a holder panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
