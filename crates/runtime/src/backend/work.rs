//! The work that a back end is given.

use std::ops::Range;
use std::sync::Arc;

use super::{
    AdoptedGraph, Attributes, BodyId, Choice, Edge, Event, Function, PitchedCopy, PitchedFill, Result, Stream,
};

/// A task and what it waits for. Its position in a list of nodes is its [`NodeId`](super::NodeId).
#[derive(Clone)]
pub struct Node {
    /// The work.
    pub task: Task,
    /// The edges into this node.
    pub after: Vec<Edge>,
    /// The body of a conditional node that this one is in. Edges stay within a body.
    pub parent: Option<BodyId>,
}

impl Node {
    /// A node at the top level of a graph.
    pub fn new(task: Task, after: impl IntoIterator<Item = Edge>) -> Self {
        Self { task, after: after.into_iter().collect(), parent: None }
    }
}

/// Work with every address and value settled.
#[derive(Clone)]
pub struct Task {
    /// What to do.
    pub work: Work,
    /// The step and the place where the user wrote it.
    pub label: Arc<str>,
    /// All that the compiler believes a kernel may touch in global memory, which the simulator enforces. `None`
    /// allows any live memory. Module variables and constants need no claim to be read; a race on them is still
    /// a race.
    pub claims: Option<Vec<Claim>>,
}

impl Task {
    /// A task that may touch any live memory.
    pub fn new(work: Work, label: impl Into<Arc<str>>) -> Self {
        Self { work, label: label.into(), claims: None }
    }
}

/// Memory that a task may touch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The addresses. Reading them is allowed.
    pub range: Range<u64>,
    /// Whether writing them is allowed too.
    pub writes: bool,
}

/// The kinds of work.
#[derive(Clone)]
pub enum Work {
    /// Runs a kernel.
    Launch(Launch),
    /// Copies memory.
    Copy(PitchedCopy<u64>),
    /// Fills memory.
    Fill(PitchedFill<u64>),
    /// Only orders other nodes.
    Join,
    /// Runs someone else's graph.
    Adopted(Arc<dyn AdoptedGraph>),
    /// Runs the body that a flag selects. It exists only in graphs.
    Conditional {
        /// How the flag selects.
        choice: Choice,
        /// The address of the 32-bit flag.
        flag: u64,
        /// The address of a 64-bit count for each body, to add its executions to.
        tally: Option<u64>,
        /// The number of bodies.
        bodies: usize,
    },
    /// Work that host code queues.
    Capture(Capture),
    /// Host code to call in stream order. It must outlive the work.
    Callback(Arc<Callback>),
    /// Marks an event.
    Record(Arc<dyn Event>),
    /// Waits for an event.
    Wait(Arc<dyn Event>),
}

/// Host code that queues work on its own stream. A graph captures it; a plain run just calls it.
#[derive(Clone)]
pub struct Capture {
    /// The stream that the code uses.
    pub stream: Arc<dyn Stream>,
    /// The code. It does not panic.
    pub enqueue: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}

/// Host code that any thread may call. It does not panic, and makes no driver call.
pub struct Callback(pub Box<dyn Fn() + Send + Sync>);

/// What a built-in kernel amounts to. Like a copy, it may move uninitialised bytes.
#[derive(Clone, Debug)]
pub struct Move {
    /// The destination.
    pub to: Range<u64>,
    /// The source's address.
    pub from: u64,
    /// Whether the source gets the destination's bytes in return.
    pub exchange: bool,
    /// The address of a 32-bit latch that must not be zero.
    pub guard: Option<u64>,
}

/// One kernel launch.
#[derive(Clone)]
pub struct Launch {
    /// The kernel.
    pub function: Arc<dyn Function>,
    /// Blocks, x first; none is 0.
    pub grid: [u32; 3],
    /// Threads a block, x first.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    /// The parameters, laid out as [`FunctionInfo::params`](super::FunctionInfo::params) says.
    pub arguments: Vec<u8>,
    /// Its attributes. A patch cannot change them.
    pub attributes: Attributes,
    /// For the simulator, what the kernel does if it only moves data.
    pub moves: Option<Move>,
}

impl Launch {
    /// An ordinary launch with no dynamic shared memory.
    pub fn new(function: Arc<dyn Function>, grid: [u32; 3], block: [u32; 3], arguments: Vec<u8>) -> Self {
        Self { function, grid, block, shared: 0, arguments, attributes: Attributes::default(), moves: None }
    }
}
