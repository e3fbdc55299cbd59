//! Captured steps in archives, on a GPU. `graphlaunch_archive::captured` makes the decisions.
//!
//! | Module | Its job |
//! |---|---|
//! | `collector`, `save`, `load` | tie a graph's steps and buffers to captured code and memory, in either direction |
//! | `proof`, `replayer` | compare the file's results, in a fresh process, with the graph's |
//! | `export` | a framework's graph, with what its allocator knows |

mod collector;
pub(crate) mod export;
mod load;
mod proof;
pub(crate) mod replayer;
mod save;

pub use self::collector::KernelCollector;
pub(super) use self::load::{CaptureResources, check_device};
pub(super) use self::save::RelocatedCaptures;
