//! One step of a graph.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::{BlockId, BufferId, Expr, KernelId, Program, ScalarType, Var};

/// An operation and the place where the user wrote it.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it does.
    pub op: Op,
    /// Where it was written.
    pub site: Site,
}

/// A line of the user's source or plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// The file.
    pub file: Arc<Cow<'static, str>>,
    /// The line, from 1.
    pub line: u32,
}

thread_local! {
    /// Finds the user's line, where that is in another language.
    static FIND_CALLER: Cell<Option<fn() -> Site>> = const { Cell::new(None) };
}

impl Site {
    /// A line of `file`.
    pub fn new(file: impl Into<Cow<'static, str>>, line: u32) -> Self {
        Self { file: Arc::new(file.into()), line }
    }

    /// The line that called into the library.
    #[track_caller]
    pub fn caller() -> Self {
        let location = Location::caller();
        FIND_CALLER.get().map_or_else(|| Self::new(location.file(), location.line()), |find| find())
    }

    /// Runs `work`, during which [`Self::caller`] on this thread gives what `find` does.
    pub fn with_caller<T>(find: fn() -> Self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<fn() -> Site>);
        impl Drop for Restore {
            fn drop(&mut self) {
                FIND_CALLER.set(self.0);
            }
        }
        let _restore = Restore(FIND_CALLER.replace(Some(find)));
        work()
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The operations.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Op {
    /// Runs a kernel. Passes copy steps often and change few, so the copies share it.
    Launch(Arc<Launch>),
    /// Copies between slices of one type and length that do not overlap.
    Copy { from: Slice, to: Slice },
    /// Sets every element of a slice.
    Fill { value: Expr, to: Slice },
    /// Exchanges the contents of two whole buffers.
    Swap(BufferId, BufferId),
    /// Runs a nested graph.
    Call(BlockId),
    /// Runs a block several times.
    Repeat(Repeat),
    /// Runs the block that a flag selects.
    Switch(Switch),
    /// Work that the compiler cannot see into.
    Foreign(Box<Foreign>),
    /// A conditional node. Only the compiler makes these.
    Conditional(Box<Conditional>),
}

/// A loop.
#[derive(Clone, Debug)]
pub struct Repeat {
    /// The number of passes.
    pub count: Expr,
    /// The pass number, from 0.
    pub index: Var,
    /// One pass.
    pub body: BlockId,
    /// The flag that can end it early.
    pub stop: Option<Stop>,
}

/// A 32-bit flag that ends a loop. It is tested only between passes, and never cleared.
#[derive(Clone, Debug)]
pub struct Stop {
    /// The flag.
    pub flag: Slice,
    /// Whether the loop goes on while it is set, testing before passes; if not, it ends once it is
    /// set, testing after them.
    pub while_set: bool,
    /// It is tested when the number of passes made is a multiple of this.
    pub every: u64,
}

/// A choice among blocks by a 32-bit flag.
#[derive(Clone, Debug)]
pub struct Switch {
    /// The flag.
    pub flag: Slice,
    /// How its value selects.
    pub choice: Choice,
    /// The blocks.
    pub cases: Vec<BlockId>,
}

/// How a flag's value selects a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The first if it is not zero, else the second if there is one.
    If,
    /// The one with that number, if there is one.
    Case,
    /// The only one, again and again while it is not zero.
    While,
}

impl Choice {
    /// The position of the body that `value` selects.
    pub fn select(self, value: u32) -> usize {
        if self == Self::Case { value as usize } else { usize::from(value == 0) }
    }
}

/// Bodies that the device chooses among. Each leaves swapped buffers where it found them.
#[derive(Clone, Debug)]
pub struct Conditional {
    /// The flag.
    pub flag: Slice,
    /// How its value selects.
    pub choice: Choice,
    /// A 64-bit count for each body, of the times that it was chosen.
    pub tally: Option<Slice>,
    /// The bodies. In a region they are empty, and their steps are the nodes that follow.
    pub bodies: Vec<Vec<Step>>,
}

/// Work that only its owner understands, with its declared effects.
#[derive(Clone, Debug, PartialEq)]
pub struct Foreign {
    /// Its position in the table that whoever runs the program keeps.
    pub id: usize,
    /// What kind of work it is.
    pub kind: ForeignKind,
    /// The memory that it uses.
    pub operands: Vec<(Slice, Access)>,
    /// The numbers that it asks for.
    pub values: Vec<Expr>,
    /// Why it may touch any memory at all, if it may.
    pub unknown: Option<Arc<str>>,
}

/// The kinds of foreign work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForeignKind {
    /// Host code that queues work on a stream, which a graph captures.
    Capture,
    /// Host code that the driver calls when the device gets there.
    Callback,
    /// Marks an event.
    Record,
    /// Waits for an event.
    Wait,
    /// Host code on the caller's thread, with the device idle. No graph can span it.
    Break,
    /// Hands its one operand to host code, which need not be at once.
    ReadBack,
    /// A formula for each cell. This and the next two are replaced by kernels before all other passes.
    Map,
    /// A formula of each cell's neighbours.
    Stencil,
    /// A formula combined over all cells.
    Reduce,
}

impl ForeignKind {
    /// Whether it is one of the formulas, which have a table of their own.
    pub fn is_formula(self) -> bool {
        matches!(self, Self::Map | Self::Stencil | Self::Reduce)
    }
}

/// Consecutive elements of a buffer. An expression that could leave the buffer checks its bounds.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// The buffer.
    pub buffer: BufferId,
    /// The first element.
    pub start: Expr,
    /// The number of elements.
    pub len: Expr,
}

impl Slice {
    /// All of a buffer.
    pub fn whole(program: &Program, buffer: BufferId) -> Self {
        Self { buffer, start: Expr::int(0), len: Expr::int(program[buffer].elements()) }
    }

    /// The bytes of its buffer that it may cover: all of them if it moves.
    pub fn hull(&self, program: &Program) -> std::ops::Range<u64> {
        let buffer = &program[self.buffer];
        let size = buffer.ty.size() as u64;
        match (self.start.count(), self.len.count()) {
            (Some(start), Some(len)) => start * size..(start + len) * size,
            _ => 0..buffer.bytes() as u64,
        }
    }
}

/// What a step may do to some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// It may read.
    pub reads: bool,
    /// It may write.
    pub writes: bool,
}

#[allow(missing_docs)]
impl Access {
    pub const NONE: Self = Self { reads: false, writes: false };
    pub const READ: Self = Self { reads: true, writes: false };
    pub const WRITE: Self = Self { reads: false, writes: true };
    pub const READ_WRITE: Self = Self { reads: true, writes: true };
}

/// A kernel launch, with its effects.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel.
    pub callee: Callee,
    /// Blocks, x first.
    pub grid: [u32; 3],
    /// Threads a block, x first.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    /// The packed parameters, with gaps where `pointers` and `scalars` go.
    pub bytes: Vec<u8>,
    /// The buffer addresses among the parameters.
    pub pointers: Vec<Pointer>,
    /// The numbers among the parameters that are not constant.
    pub scalars: Vec<Scalar>,
    /// The module variables that the kernel reaches by name.
    pub variables: Vec<(Slice, Access)>,
    /// A 32-bit latch that makes the kernel do nothing while it is zero.
    pub guard: Option<Slice>,
    /// Whether all its blocks must be resident together.
    pub cooperative: bool,
    /// Blocks a cluster, if it has clusters.
    pub cluster: Option<[u32; 3]>,
    /// Whether it calls `printf`, whose output keeps its order.
    pub prints: bool,
    /// Why it may touch any memory at all, if it may.
    pub unknown: Option<Arc<str>>,
}

impl Launch {
    /// A launch that touches nothing so far.
    pub fn new(callee: Callee, grid: [u32; 3], block: [u32; 3], bytes: Vec<u8>) -> Self {
        let (pointers, scalars, variables) = Default::default();
        Self {
            callee,
            grid,
            block,
            shared: 0,
            bytes,
            pointers,
            scalars,
            variables,
            guard: None,
            cooperative: false,
            cluster: None,
            prints: false,
            unknown: None,
        }
    }
}

/// Whose kernel a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// The user's.
    Kernel(KernelId),
    /// Our own, over words of this many bytes.
    Builtin(Builtin, u8),
}

/// Our own kernels. Every parameter has 8 bytes, and a guard's address follows those listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// `(to, from, count)`.
    Copy,
    /// `(to, value, count)`.
    Fill,
    /// `(one, other, count)`.
    Exchange,
    /// `(state, flag, most, while_set, every, period, report)`: starts a loop that has a flag.
    Begin,
    /// The same parameters: counts a pass of that loop, and tests its flag.
    Test,
}

/// A buffer's address among a launch's parameters.
#[derive(Clone, Debug)]
pub struct Pointer {
    /// Where in [`Launch::bytes`] it goes.
    pub offset: usize,
    /// The memory.
    pub slice: Slice,
    /// What the kernel may do through it.
    pub access: Access,
}

/// A changing number among a launch's parameters.
#[derive(Clone, Debug)]
pub struct Scalar {
    /// Where in [`Launch::bytes`] it goes.
    pub offset: usize,
    /// The parameter's type.
    pub ty: ScalarType,
    /// The value.
    pub value: Expr,
}
