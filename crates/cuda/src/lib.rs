//! The CUDA driver back end of graphlaunch: every driver call, and no decision.
//!
//! The driver is loaded when a device is first opened, so nothing is needed at build time.

mod adopted;
mod builder;
mod capture;
mod context;
mod cubin;
mod driver;
mod errors;
pub mod frameworks;
mod gpu;
mod graph;
mod handles;
mod inspect;
mod module;
pub mod raw;
mod stream;
mod sys;

pub use adopted::AdoptedGraph;
pub use cubin::{CubinContents, CubinVariable, cubin_variables, inspect_cubin};
pub use driver::{MINIMUM_VERSION, device_count, driver_version};
pub use gpu::Gpu;
pub use handles::{is_device_memory, stream_owner};

/// `object` as the concrete type that this back end hands out.
fn ours<T: 'static>(object: &dyn std::any::Any) -> graphlaunch_runtime::backend::Result<&T> {
    use graphlaunch_runtime::backend::{BackendError, Failure};
    object
        .downcast_ref()
        .ok_or_else(|| BackendError::new(Failure::Driver, "a handle of the simulator was given to a GPU"))
}
