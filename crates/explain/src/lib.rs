//! Says what a CUDA program loses time to, and what a graph would gain, from its trace alone.
//!
//! [`Trace::read`] turns Chrome trace JSON or an export of Nsight Systems into plain data. That is split into one timeline for each
//! process and GPU, each module under `causes` looks there for its own evidence, and the [`Report`] is
//! rendered. Times are microseconds everywhere but in the report.

mod causes;
mod gaps;
mod notes;
mod predict;
mod ranges;
mod read;
mod remedies;
mod render;
mod report;
mod span;
mod timeline;
mod trace;
mod tried;
mod units;

pub use read::ReadError;
pub use report::Report;
pub use trace::Trace;
