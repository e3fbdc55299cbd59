//! What graphlaunch does with captured work, on a device but without a `Graph`.
//!
//! | Module | Its job |
//! |---|---|
//! | `compare` | says how two captures differ |
//! | `periodic` | batches a loop that is known only as a function that queues step `i` |
//! | `modules` | finds the cubins of captured kernels, to save them |
//! | `loaded` | puts an archive's captured code and private memory on a GPU |
//!
//! The nodes themselves are plain data, in [`graphlaunch_ir::captured`].

mod compare;
mod loaded;
mod modules;
mod periodic;

use graphlaunch_runtime::backend::BackendError;

pub use self::compare::changed;
pub use self::loaded::LoadedCaptures;
pub use self::modules::{Module, has_changed, modules, start_collector};
pub use self::periodic::{Enqueue, Pause, PeriodCheck, PeriodicLoop};

/// Why captured work cannot be run, saved or loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller asked for something that cannot be done.
    #[error("{0}")]
    Input(String),
    /// The caller's own code failed, or something else did that has no kind of its own.
    #[error("{0}")]
    Other(String),
    /// The device failed.
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// The archive is damaged.
    #[error(transparent)]
    Archive(#[from] graphlaunch_archive::Error),
}

/// The result of working with captured work.
pub type Result<T, E = Error> = std::result::Result<T, E>;
