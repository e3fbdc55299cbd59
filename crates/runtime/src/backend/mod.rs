//! The contract between the runtime and a device.
//!
//! There are two back ends: `graphlaunch-cuda` drives a GPU, and `graphlaunch-sim` interprets PTX on the CPU.
//!
//! # What the runtime promises
//!
//! - **It has checked the work.** Addresses lie in live memory, shapes are within the device's limits, arguments
//!   are as long as the kernel's parameters, and each edge comes from an earlier node of the same body.
//! - **It keeps memory and code alive** until the work that uses them has run. That is why queueing is `unsafe`.
//! - **It has made every decision**: which edges exist and which are relaxed, how many passes a graph holds, and
//!   when to patch, update or build.
//!
//! # What a back end promises
//!
//! - **It carries out what it is given, and nothing else.** It adds no edge and drops none. A plain edge makes
//!   the earlier node's writes visible to the later one. A relaxed edge orders two kernels only if the later one
//!   waits by itself. Nodes that no path joins may run in any order, or together.
//! - **Work on one stream runs in order**, and a replay is one piece of such work. It may run at once or later, so
//!   a fault can surface from the call that queued it or from any later call.
//! - **It copies what it needs from a [`Task`]** before the call returns, so the caller may change the task and use
//!   it again. The exception is a [`Callback`], of which it may keep only the address.
//! - **Patches and updates reach only later replays**, never those that are already queued.
//! - **It refuses rather than approximates.** If it cannot make a patch or an update exactly, it returns
//!   [`Failure::Driver`] with the reason. The runtime then builds a new graph, and says so in the report.
//! - **It reports only what the caller could not foresee**, such as exhausted memory, in words that a user can act on.
//! - **Every handle keeps alive what it needs**, so handles may be dropped in any order. Dropping does not fail.
//! - **It leaves other people's work alone.** It restores the thread's current context, never uses the legacy
//!   stream, and allocates and waits in a way that does not invalidate someone else's open capture.
//!
//! # Captured work
//!
//! [`Backend::read_capture`] is the one reader: it turns what a closure queues into a [`captured::Graph`].
//! [`Backend::instantiate`], [`Graph::update`] and [`Stream::append`] share the one builder. To it a captured
//! launch is a [`Launch`] like any other, whose function came from [`Backend::borrow`]. The simulator has no
//! driver for other people's code to call, so it refuses captures.

mod work;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

pub use graphlaunch_ir::{
    Attribute, Attributes, BodyId, Choice, Edge, EdgeKind, EntityRef, NodeId, PitchedCopy, PitchedFill,
    ScalarType, captured,
};
pub use graphlaunch_model::DeviceProfile;

pub use self::work::{Callback, Capture, Claim, Launch, Move, Node, Task, Work};

/// The result of a call into a back end.
pub type Result<T> = std::result::Result<T, BackendError>;

/// A failure in a back end, in words that a user can act on.
#[derive(Clone, Debug)]
pub struct BackendError {
    /// The kind of failure.
    pub kind: Failure,
    /// The cause and, where there is one, the remedy.
    pub message: String,
    /// The [`Task::label`] of the task at fault, when the back end knows it.
    pub task: Option<Arc<str>>,
    /// The error that the user's own code returned, if that is the cause. `message` ends with its text.
    pub source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl std::fmt::Display for BackendError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

// Not derived: that would give the `Arc` as the source, which does not downcast to the user's type.
impl std::error::Error for BackendError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl BackendError {
    /// A failure that is tied to no task.
    pub fn new(kind: Failure, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), task: None, source: None }
    }

    /// Blames `task`, unless another is blamed already.
    #[must_use]
    pub fn in_task(mut self, task: &Task) -> Self {
        self.task.get_or_insert_with(|| task.label.clone());
        self
    }
}

/// The kinds of [`BackendError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// There is no such device, or its driver is missing or too old.
    Unavailable,
    /// An allocation failed.
    OutOfMemory,
    /// The code cannot be loaded or run on this device.
    BadCode,
    /// The module has no such kernel or variable.
    NotFound,
    /// Running work went wrong: a bad access, a trap, or a failed check of the simulator.
    Fault,
    /// [`Backend::interrupt`] stopped a kernel.
    Interrupted,
    /// The driver refused a call for another reason.
    Driver,
    /// The user's own code failed, or did what cannot be captured.
    Foreign,
}

/// One GPU, or the simulator.
pub trait Backend: Any + Send + Sync {
    /// What the device is and what it allows. The simulator gives [`DeviceProfile::simulator`].
    fn profile(&self) -> &DeviceProfile;

    /// Allocates `bytes` of zeros, aligned to 256. `bytes` may be 0; the address is still unique.
    fn allocate(&self, bytes: usize, space: Space) -> Result<Box<dyn Memory>>;

    /// Copies device or pinned memory to the host, at once. The caller has waited for its writers.
    ///
    /// # Safety
    /// The range must lie inside a live allocation or module variable.
    unsafe fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;

    /// Copies host data to device or pinned memory, and returns when it has arrived.
    ///
    /// # Safety
    /// The range must lie inside a live allocation or module variable.
    unsafe fn write(&self, address: u64, from: &[u8]) -> Result<()>;

    /// Reads pinned memory without a driver call, as a callback must.
    ///
    /// # Safety
    /// The range must lie inside a live pinned allocation that nothing is writing.
    unsafe fn read_pinned(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.read(address, into) }
    }

    /// Writes pinned memory without a driver call.
    ///
    /// # Safety
    /// The range must lie inside a live pinned allocation that nothing is using.
    unsafe fn write_pinned(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.write(address, from) }
    }

    /// Whether `address` lies in a live allocation or module variable, whoever made that.
    fn is_allocated(&self, _address: u64) -> bool {
        false
    }

    /// Captures `capture` into a graph that is never run, and gives all that it holds.
    fn read_capture(&self, capture: &Capture) -> Result<captured::Graph>;

    /// Makes a kernel that someone else loaded ready to launch. Its settings are left as they are.
    ///
    /// # Safety
    /// The kernel must be of this device, and stay loaded for as long as `owner` lives.
    unsafe fn borrow(
        &self,
        kernel: &captured::Kernel,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Arc<dyn Function>>;

    /// Copies someone else's `CUgraph`, so that it can be the work of a task.
    ///
    /// # Safety
    /// It must be a live graph of this device.
    unsafe fn adopt(&self, graph: usize) -> Result<Arc<dyn AdoptedGraph>>;

    /// Compiles PTX to this device's machine code, if it has any. Any thread may call this at any time.
    fn assemble(&self, _ptx: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Loads a module. `name` is for messages. Each load has its own copy of the variables.
    fn load(&self, name: &str, image: Image<'_>) -> Result<Arc<dyn Module>>;

    /// Creates a stream that is independent of all others.
    fn stream(&self) -> Result<Box<dyn Stream>>;

    /// Creates an event.
    fn event(&self) -> Result<Box<dyn Event>>;

    /// Builds an executable graph. Each node's edges lead to earlier nodes.
    fn instantiate(&self, nodes: &[Node]) -> Result<Box<dyn Graph>>;

    /// Takes the warnings gathered since the last call.
    fn take_warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes the kernel that runs now, on another thread, fail with [`Failure::Interrupted`].
    /// A GPU cannot, and does nothing.
    fn interrupt(&self) {}
}

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// On the device.
    Device,
    /// On the host, locked, and reachable from kernels at the same address.
    Pinned,
}

/// An allocation, freed on drop.
pub trait Memory: Send + Sync {
    /// The first byte's address.
    fn address(&self) -> u64;

    /// Tells the simulator what to call this memory, and its element type.
    fn describe(&self, _name: &str, _ty: ScalarType) {}

    /// Tells the simulator that the contents are uninitialised until they are written again. Kernels may then
    /// not read them, and a copy of them is uninitialised too.
    fn forget(&self) {}
}

/// A module's code.
#[derive(Clone, Copy, Debug)]
pub enum Image<'a> {
    /// PTX text.
    Ptx(&'a str),
    /// Machine code.
    Cubin(&'a [u8]),
}

/// Loaded code.
pub trait Module: Send + Sync {
    /// Loads the entry `symbol` completely, so that its first launch waits for nothing.
    fn function(self: Arc<Self>, symbol: &str) -> Result<Arc<dyn Function>>;

    /// The addresses of the `__device__` or `__constant__` variable `symbol`. Copies, fills,
    /// [`Backend::read`] and [`Backend::write`] can use them.
    fn variable(&self, symbol: &str) -> Result<Range<u64>>;
}

/// A kernel, ready to launch. It keeps its module loaded.
pub trait Function: Any + Send + Sync {
    /// Its parameters and limits.
    fn info(&self) -> &FunctionInfo;
}

/// What a launch of a kernel must respect.
#[derive(Clone, Debug, Default)]
pub struct FunctionInfo {
    /// Each parameter's bytes within [`Launch::arguments`].
    pub params: Vec<Range<usize>>,
    /// The most threads a block may have.
    pub max_threads: u32,
    /// The bytes of static shared memory.
    pub static_shared: u32,
    /// The registers of a thread. The simulator makes no machine code, so it knows none.
    pub registers: Option<u32>,
}

/// A copy of someone else's graph, which only its back end can look into.
pub trait AdoptedGraph: Any + Send + Sync {}

/// A queue of work. The simulator may do the work at once, and report a fault from that call.
pub trait Stream: Any + Send + Sync {
    /// Queues one task.
    ///
    /// # Safety
    /// All that the task touches must stay alive until it has run.
    unsafe fn submit(&self, task: &Task) -> Result<()>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;

    /// Makes `event` stand for the work queued so far.
    fn record(&self, event: &dyn Event) -> Result<()>;

    /// Makes later work wait for `event`, without blocking the host.
    fn wait(&self, event: &dyn Event) -> Result<()>;

    /// The driver's handle, if there is a driver.
    fn raw(&self) -> Option<usize> {
        None
    }

    /// Whether someone else is capturing this stream.
    fn is_capturing(&self) -> bool {
        false
    }

    /// Adds nodes to the capture that is open on this stream, after all that it holds so far.
    fn append(&self, _nodes: &[Node]) -> Result<()> {
        Err(BackendError::new(Failure::Foreign, "the stream is not being captured"))
    }

    /// The same for one kernel that starts by waiting. Its edges from the capture's kernels are relaxed.
    fn append_waiting(&self, task: &Task) -> Result<()> {
        self.append(&[Node::new(task.clone(), [])])
    }
}

/// A point in a stream.
pub trait Event: Any + Send + Sync {
    /// Waits until the point is reached.
    fn synchronize(&self) -> Result<()>;

    /// The driver's handle, if there is a driver.
    fn raw(&self) -> Option<usize> {
        None
    }
}

/// An executable graph. Dropping it while it runs is allowed.
pub trait Graph: Any + Send {
    /// Replaces a node's task by one of the same kind, for later replays only.
    fn patch(&mut self, node: NodeId, task: &Task) -> Result<()>;

    /// Takes on the tasks of a graph of the same form, for later replays only. A refusal says why, and
    /// leaves the graph as it was.
    fn update(&mut self, nodes: &[Node]) -> Result<()>;

    /// The driver's handles of the graph and of its executable, if there is a driver.
    fn raw(&self) -> Option<(usize, usize)> {
        None
    }

    /// Queues one run of the graph.
    ///
    /// # Safety
    /// All that its tasks touch must stay alive until it has run.
    unsafe fn replay(&mut self, stream: &dyn Stream) -> Result<()>;
}
