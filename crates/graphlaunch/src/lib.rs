//! Record repeated GPU work and run it as tuned CUDA Graphs.
//!
//! A [`Graph`] behaves as if its steps ran in recorded order. Compiling it batches its loops, runs independent
//! steps side by side and overlaps launches, and gives the same bits as launching each step alone.
//!
//! ```
//! use graphlaunch::{Device, Graph, Source};
//!
//! # fn main() -> graphlaunch::Result<()> {
//! let device = Device::auto()?;
//! let source = "__global__ void add(const float* x, float* y, float a) { y[threadIdx.x] = x[threadIdx.x] + a; }";
//! let add = device.load(Source::cuda("add.cu", source))?.kernel("add")?;
//! let (x, y) = (device.zeros::<f32>(32)?, device.zeros::<f32>(32)?);
//!
//! let mut graph = Graph::new(&device);
//! graph.repeat(101, |g, step| {
//!     // SAFETY: the 32 threads touch only the 32 cells of each buffer.
//!     unsafe { g.launch(add.grid(1).block(32), (&x, &y, step))? };
//!     g.swap(&x, &y)
//! })?;
//! graph.compile()?.run()?;
//! assert_eq!(x.to_vec()?, [5050.0; 32]);
//! # Ok(())
//! # }
//! ```

#[cfg(test)]
extern crate self as graphlaunch;

mod accelerate;
mod archive;
mod arguments;
mod buffer;
mod cache;
mod check;
mod closure;
mod code;
#[cfg(feature = "cudarc")]
mod cudarc;
mod device;
mod drawing;
mod element;
mod entries;
mod error;
#[cfg(feature = "cudarc")]
mod event_tracking;
mod executable;
mod foreign;
#[doc(hidden)]
pub mod fronts_only;
mod graph;
mod launch;
mod loaded;

mod options;
mod packing;

mod plan;

mod report;
mod resources;
mod snapshot;
mod stream;
#[cfg(test)]
mod testing;
mod value;

pub use accelerate::accelerate;
pub use archive::{Archive, KernelCollector, SaveOptions};
pub use arguments::{Argument, Arguments};
pub use buffer::{Buffer, Shape, View};
pub use cache::{Cache, CacheStats};
pub use check::{Check, Difference, Verdict};
pub use code::{Access, Kernel, Module, Source};
#[cfg(feature = "cudarc")]
pub use cudarc::CudarcSlice;
pub use device::{Device, SimulatorOptions};
pub use drawing::{Drawing, Format};
pub use element::{Element, ElementType, Untyped};
pub use entries::{Call, Entries, Outputs};
pub use error::{Error, ErrorKind, Result};
pub use executable::{Executable, LoopStats, Progress, RunStats};
pub use foreign::{CaptureScope, HostScope, Uses};
pub use graph::{Edge, Flag, Formula, Graph, Reduction};
pub use half::{bf16, f16};
pub use launch::{Extent, Launch};
pub use loaded::LoadedPlan;
pub use options::{Mode, Optimization, Options};
pub use plan::Plan;
pub use report::Report;
pub use snapshot::Snapshot;
pub use stream::{Event, Stream};
pub use value::{Value, Variable};
