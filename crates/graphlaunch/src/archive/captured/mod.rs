//! Captured steps in archives, on a GPU. `graphlaunch_archive::captured` makes the decisions.
//!
//! | Module | Its job |
//! |---|---|
//! | `code`, `save`, `load` | read the steps' nodes, code and memory from a GPU, and put them on one |
//! | `proof`, `replayer` | compare the file's results, in a fresh process, with the graph's |
//! | `export` | a framework's graph, with what its allocator knows |

mod code;
pub(crate) mod export;
mod load;
mod proof;
pub(crate) mod replayer;
mod save;

pub use self::code::KernelCollector;
pub(super) use self::load::{Loaded, check_device, is_private};
pub(super) use self::save::Plan;
