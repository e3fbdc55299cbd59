//! The work that a back end is given.

use std::ops::Range;
use std::sync::Arc;

use super::{Choice, Event, Function, Result, Stream};

/// A task and what it waits for.
#[derive(Clone)]
pub struct Node {
    /// The work.
    pub task: Task,
    /// The edges into this node.
    pub after: Vec<Edge>,
    /// The conditional node, and which body of it, that this one is in. Edges stay within a body.
    pub parent: Option<(usize, usize)>,
}

/// A dependency on an earlier node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The earlier node's position.
    pub from: usize,
    /// A programmatic edge between kernels: it orders them only if the later one waits.
    pub relaxed: bool,
}

/// Work with every address and value settled.
#[derive(Clone)]
pub struct Task {
    /// What to do.
    pub work: Work,
    /// The step and the place where the user wrote it.
    pub label: Arc<str>,
    /// All that the compiler believes a kernel may touch in global memory, for the simulator to
    /// hold it to. `None` allows any live memory. Module variables and constants need no claim to
    /// be read; a race on them is still a race.
    pub claims: Option<Vec<Claim>>,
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
    /// Copies between ranges that do not overlap.
    Copy {
        /// The source's address.
        from: u64,
        /// The destination's address.
        to: u64,
        /// The length, above 0.
        bytes: usize,
    },
    /// Sets `count` elements to one value.
    Fill {
        /// The first element's address, a multiple of `width`.
        to: u64,
        /// The value, in the low `width` bytes.
        value: u32,
        /// The element size: 1, 2 or 4.
        width: usize,
        /// The number of elements, above 0.
        count: usize,
    },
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

/// What a capture turned out to hold.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// The number of nodes.
    pub nodes: usize,
    /// The kernels among them.
    pub kernels: Vec<RecordedKernel>,
    /// The nodes at its top level, in an order that respects the edges.
    pub outline: Vec<RecordedNode>,
}

/// One captured node and what it waits for.
#[derive(Clone, Debug)]
pub struct RecordedNode {
    /// Its type, in a word or two.
    pub kind: &'static str,
    /// The launch, if it is one.
    pub kernel: Option<RecordedKernel>,
    /// For any other node, what tells it from another of its type: addresses, sizes, values and handles.
    pub operands: Vec<u64>,
    /// The edges into it.
    pub after: Vec<Edge>,
    /// The nodes of its child graph, if it is one.
    pub inner: Vec<RecordedNode>,
}

/// One captured launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedKernel {
    /// Its mangled name.
    pub symbol: String,
    /// Its grid, then its block.
    pub shape: [[u32; 3]; 2],
    /// The registers of a thread.
    pub registers: u32,
    /// A block's bytes of shared memory, static and dynamic together.
    pub shared: u32,
    /// Each argument's bytes.
    pub arguments: Vec<Vec<u8>>,
}

/// What a built-in kernel amounts to. Like a copy, it may carry bytes that have no value yet.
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
    /// Whether all its blocks must be resident together.
    pub cooperative: bool,
    /// Blocks a cluster, if it has clusters.
    pub cluster: Option<[u32; 3]>,
    /// For the simulator, what the kernel does if it only moves data.
    pub moves: Option<Move>,
}

impl Launch {
    /// An ordinary launch with no dynamic shared memory.
    pub fn new(function: Arc<dyn Function>, grid: [u32; 3], block: [u32; 3], arguments: Vec<u8>) -> Self {
        Self { function, grid, block, shared: 0, arguments, cooperative: false, cluster: None, moves: None }
    }
}
