//! Graphs and schedules as plain data, for graphlaunch.
//!
//! A [`Program`] is what the user recorded. A [`Schedule`] is what the compiler makes of it, for any
//! pass count, and a [`Region`] is some passes of that as one graph. [`captured`] is what other people's
//! code queued. Nothing here knows a device.

mod attributes;
pub mod captured;
mod dag;
mod effects;
mod expr;
mod formula;
mod ids;
mod import;
mod launch;
mod memory;
mod pitched;
mod program;
mod region;
mod renaming;
mod scalar;
mod schedule;
mod site;
mod step;
mod text;
mod verify;
mod walk;

pub use attributes::{Attribute, AttributeValue, Attributes, Setting};
pub use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
pub use dag::{Dag, DagNode, Edge, EdgeKind};
pub use expr::{Bounds, EvalError, Expr, Operator, Var, common_period};
pub use formula::{Boundary, Formula, FormulaInput, FormulaKind, Reduction};
pub use ids::{
    BlockId, BodyId, BorrowedId, BufferId, CaptureId, EventId, HostCodeId, KernelId, NodeId, SlotId, StageId,
};
pub use import::Renumbering;
pub use launch::{Builtin, Callee, Grid, Launch, Pointer, Scalar};
pub use memory::{Access, Address, Declared, Location, Slice};
pub use pitched::{Pitched, PitchedCopy, PitchedFill, reach};
pub use program::{Block, Borrowed, Buffer, Kernel, Parameter, Program, Storage};
pub use region::{Hazard, Node, Reason, Region};
pub use renaming::Renaming;
pub use scalar::{Number, ScalarType};
pub use schedule::{Counted, Item, Loop, Note, Pacing, Reader, Schedule, Stage, Tallies, Tally};
pub use site::Site;
pub use step::{Choice, Conditional, Op, Repeat, Step, Stop, Subgraph, Switch};
pub use text::Printer;
pub use verify::{
    Faults, Lowered, MAX_DEPTH, MAX_NODES, StepError, verify_program, verify_region, verify_schedule,
};
