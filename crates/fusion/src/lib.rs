//! CUDA C for `map`, `stencil` and `reduce` steps, for graphlaunch. Pure: no I/O and no device.
//!
//! | Function | Gives |
//! |---|---|
//! | [`check`] | whether a formula makes sense, cheaply enough to ask while recording |
//! | [`single`] | one formula alone: the reference |
//! | [`fuse`] | a straight run of steps in as few launches as it allows |
//! | [`tile`] | several passes of a loop in one launch; [`Loop`] gives a choice of how |
//!
//! Each form is a [`Lowered`]: kernels, scratch arrays, and the actions that use them. Every form leaves the
//! same bits in every array that is [`Array::live_after`], apart from the sign and payload of NaNs, provided
//! that the kernels are compiled with [`COMPILER_OPTIONS`].
//!
//! Kernels hold no `griddepcontrol` and no `__restrict__`. Numbers are kernel parameters, so a kernel's
//! name and source do not depend on their values.

mod fuse;
mod lowered;
mod machine;
mod operation;
mod steps;
mod text;
mod tile;
mod writer;

pub use fuse::{fuse, single};
pub use graphlaunch_ir::{Boundary, FormulaKind, Reduction};
pub use lowered::{Action, Argument, Kernel, Launch, Lowered};
pub use operation::check;
pub use steps::{Array, ArrayId, Formula, Operand, Step};
pub use tile::{Demand, Loop, Rated, Tiling, tile};
pub use writer::{LIFTING_PRELUDE, PRELUDE};

/// What the kernels must be compiled with. Contracting `a * b + c` would let fusion change the bits.
/// Diagnostics 117 and 940 are a `return` without a value and a path without a `return`, which give garbage.
pub const COMPILER_OPTIONS: &[&str] = &["--fmad=false", "--diag-error=117,940"];
