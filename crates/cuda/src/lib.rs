//! The CUDA driver back end of graphlaunch: it makes driver calls, and no decision.
//!
//! The driver is loaded when a device is first opened, so nothing is needed at build time.

mod adopted;
mod api;
mod batches;
mod borrowed;
mod builder;
mod capture;
mod chooser;
mod collector;
mod context;
mod cubin;
mod driver;
mod errors;
pub mod frameworks;
mod function;
mod gpu;
mod graph;
mod handles;
mod mapping;
mod module;
mod params;
mod reader;
mod stream;

use graphlaunch_sys::driver as sys;

pub use batches::{BatchGraph, BatchStream, CapturedBatch, OpenCapture, Uncapturable};
pub use borrowed::Cubin;
pub use collector::Collector;
pub use cubin::{CubinContents, CubinVariable, cubin_variables, inspect_cubin};
pub use driver::{MINIMUM_VERSION, device_count, driver_version};
pub use gpu::Gpu;
pub use handles::{is_device_memory, stream_owner};
pub use mapping::Mapping;

/// `object` as the concrete type that this back end hands out.
fn ours<T: 'static>(object: &dyn std::any::Any) -> graphlaunch_runtime::backend::Result<&T> {
    use graphlaunch_runtime::backend::{BackendError, Failure};
    object
        .downcast_ref()
        .ok_or_else(|| BackendError::new(Failure::Driver, "a handle of the simulator was given to a GPU"))
}
