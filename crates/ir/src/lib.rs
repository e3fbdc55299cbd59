//! Graphs and schedules as plain data, for graphlaunch.
//!
//! A [`Program`] is what the user recorded. A [`Schedule`] is what the compiler makes of it, for any
//! pass count. Nothing here knows a device.

mod expr;
mod program;
mod scalar;
mod schedule;
mod step;
mod text;
mod verify;

pub use expr::{Bounds, EvalError, Expr, Operator, Var};
pub use program::{Block, BlockId, Buffer, BufferId, Kernel, KernelId, Parameter, Program, Storage};
pub use scalar::{Number, ScalarType};
pub use schedule::{Edge, Hazard, Item, Loop, Node, Note, Reason, Region, Renaming, Schedule, Stage};
pub use step::{Access, Builtin, Callee, Launch, Op, Pointer, Repeat, Scalar, Site, Slice, Step};
pub use verify::{MAX_DEPTH, MAX_NODES, StepError, verify};
