//! What the command line, the C library and the Python package need besides the public API.
//!
//! This is not public API: any release may change or remove any of it. The crate hides nothing else from its
//! documentation, and a public type gets these methods only where one of the traits here is imported.

mod entries;
mod methods;
mod periodic;
mod raw;

pub use graphlaunch_captured::{PeriodCheck, PeriodicLoop};
pub use graphlaunch_cuda::frameworks;
pub use graphlaunch_fusion::{COMPILER_OPTIONS, LIFTING_PRELUDE, PRELUDE};
pub use graphlaunch_ir::Site;
pub use graphlaunch_nvrtc::search_python_packages;
pub use graphlaunch_runtime::{forbid_replays, is_deciding_trial};

pub use self::entries::{CallExt, EntriesExt, OutputsExt, until_text};
pub use self::methods::{
    ArchiveExt, CacheExt, ExecutableExt, GraphExt, OptionsExt, ViewExt, is_archive, new_index,
    struct_argument,
};
pub use self::periodic::run_periodic_loop;
pub use self::raw::{BufferExt, DeviceExt, EventExt, StreamExt};
use crate::Error;
pub use crate::accelerate::accelerate_with;
pub use crate::archive::captured::export::{Export, ExportedGraph, Port, Usage};
pub use crate::archive::captured::replayer::{replay_for_proof, replay_through};
pub use crate::archive::{EntryGraph, save_entries};
pub use crate::graph::{Body, OpenBody};
pub use crate::options::is_forced_plain;

/// Writes each named buffer of `plan` to its path. No file is replaced unless all could be written.
pub fn write_outputs<'a>(
    plan: &crate::LoadedPlan,
    outputs: impl IntoIterator<Item = (&'a str, &'a std::path::Path)>,
) -> crate::Result<()> {
    plan.write_together(outputs)
}

/// An error of the kind `Input`.
pub fn input_error(message: impl Into<String>) -> Error {
    Error::input(message)
}

/// The error of a call in [`frameworks`].
pub fn backend_error(error: graphlaunch_runtime::backend::BackendError) -> Error {
    Error::backend(error)
}
