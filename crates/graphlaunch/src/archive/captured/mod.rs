//! Captured steps in archives: other people's kernels, as machine code with relocated arguments.
//!
//! | Module | Its job |
//! |---|---|
//! | `stored`, `verify`, `summary` | the stored types, their checks, and what they hold in words |
//! | `regions`, `relocate`, `layout` | which words are pointers, what they reach, and where that goes. No driver |
//! | `code`, `save`, `load` | carry that out on a GPU |
//! | `proof`, `replayer` | compare the file's results, in a fresh process, with the graph's |
//! | `export` | a framework's graph, with what its allocator knows |

mod code;
pub(crate) mod export;
mod layout;
mod load;
mod proof;
mod regions;
mod relocate;
pub(crate) mod replayer;
mod save;
mod stored;
mod summary;
#[cfg(test)]
mod tests;
mod verify;

pub use self::code::KernelCollector;
pub(super) use self::load::{Loaded, is_private};
pub(super) use self::regions::Region;
pub(super) use self::save::Plan;
pub(super) use self::stored::{Captured, Captures};
