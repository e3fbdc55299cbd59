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
mod walk;

pub use expr::{Bounds, EvalError, Expr, Operator, Var, common_period};
pub use program::{Block, BlockId, Buffer, BufferId, Kernel, KernelId, Parameter, Program, Storage};
pub use scalar::{Number, ScalarType};
pub use schedule::{
    Counted, Edge, Hazard, Item, Loop, Node, Note, Pacing, Reader, Reason, Region, Renaming, Schedule, Stage,
    Tally,
};
pub use step::{
    Access, Builtin, Callee, Choice, Conditional, Foreign, ForeignKind, Launch, Op, Pointer, Repeat, Scalar,
    Site, Slice, Step, Stop, Switch,
};
pub use text::Printer;
pub use verify::{MAX_DEPTH, MAX_NODES, StepError, verify};
