//! A kernel and the functions that it calls, decoded for the interpreter.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::registers::{Mask, Register, Registers, Source, StoredRow};
use crate::types::Type;

/// An index into [`Program::ops`].
pub type Pc = usize;

/// An operation on registers alone.
pub type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

/// All that is needed to run one kernel.
#[derive(Default)]
pub struct Program {
    /// The kernel's name as its source spells it.
    pub name: String,
    pub ops: Vec<Op>,
    /// For each op, where the user wrote it.
    pub places: Vec<Arc<str>>,
    /// For each op, its turn among diverged lanes: the lowest runs first.
    pub ranks: Vec<u32>,
    pub constants: Vec<StoredRow>,
    /// The kernel first, then its callees.
    pub routines: Vec<Routine>,
    /// The routine that each function address stands for.
    pub routine_at: HashMap<u64, usize>,
    /// The shared variables, in the order of their addresses.
    pub shared: Vec<SharedVariable>,
    /// Where dynamic shared memory starts in a block's storage, after the static variables.
    pub dynamic_start: usize,
    pub has_atomics: bool,
}

/// One function.
#[derive(Default)]
pub struct Routine {
    pub entry: Pc,
    /// The register rows that a call of it takes.
    pub rows: usize,
    /// The local memory that a call of it takes in each thread.
    pub frame_bytes: usize,
    /// Where in its frame it expects its arguments.
    pub parameters: Vec<Range<usize>>,
    /// Where in its frame it leaves its results.
    pub results: Vec<Range<usize>>,
}

/// A `__shared__` variable.
pub struct SharedVariable {
    pub name: String,
    /// Its place in the block's storage; `None` for dynamic shared memory.
    pub storage: Option<Range<usize>>,
}

/// One step of a warp.
pub struct Op {
    pub guard: Option<Guard>,
    pub action: Action,
}

/// The predicate that selects the lanes of an op.
#[derive(Clone, Copy)]
pub struct Guard {
    pub row: u32,
    pub negated: bool,
}

/// What an op does. Those after [`Action::Branch`] never have a guard.
pub enum Action {
    Compute(Compute),
    /// Reads a kernel parameter at a known offset.
    Parameter {
        result: Register,
        offset: usize,
        ty: Type,
    },
    Special(Register, Special),
    Access(Box<Access>),
    Fence,
    /// Lets other threads run.
    Sleep,
    Trap,
    Branch(Pc),
    /// The start of a basic block, where diverged lanes may meet.
    Label,
    BranchTable {
        index: Source,
        targets: Vec<Pc>,
    },
    Call(Box<Call>),
    Return,
    Exit,
    Collective(Box<Collective>),
    Barrier(Box<Barrier>),
}

/// A value that depends on which thread asks.
#[derive(Clone, Copy)]
pub enum Special {
    Thread(usize),
    BlockShape(usize),
    Block(usize),
    GridShape(usize),
    /// Along an axis, or without one counted over all three.
    Cluster(InCluster, Option<usize>),
    /// The low or the high half of the address of the grid's barrier.
    GridBarrier {
        high: bool,
    },
    Warp,
    /// A function of the lane's number.
    Lane(fn(u32) -> u32),
    Processor,
    DynamicShared,
    Clock,
    ActiveMask,
    /// The local address of the running function's frame.
    Frame,
}

/// What a thread can ask about clusters of blocks.
#[derive(Clone, Copy)]
pub enum InCluster {
    /// Its block's place in its cluster.
    Block,
    Shape,
    /// Its cluster's place in the grid.
    Index,
    Count,
    IsExplicit,
}

/// A load, store or atomic.
pub struct Access {
    /// For a space with 32-bit addresses, the generic address of its start.
    pub window: Option<u64>,
    pub base: Source,
    pub offset: i64,
    /// The type of each element.
    pub ty: Type,
    /// The bytes that each lane touches, a power of two.
    pub size: usize,
    /// Whether it is volatile or ordered, as accesses that signal between threads are.
    pub signals: bool,
    pub transfer: Transfer,
}

/// The direction of an [`Access`], with a register for each element.
pub enum Transfer {
    Load(Vec<Register>),
    Store(Vec<Source>),
    Atomic { update: Update, operands: Vec<[Source; 2]>, results: Vec<Register> },
}

/// From the old value, two operands, and whether the memory is global, to the new value.
pub type Update = Box<dyn Fn(u64, [u64; 2], bool) -> u64 + Send + Sync>;

/// A call. Arguments and results are ranges of the caller's frame.
pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Range<usize>>,
    pub results: Vec<Range<usize>>,
}

/// What a call runs.
#[derive(Clone, Copy)]
pub enum Callee {
    Routine(usize),
    Indirect(Source),
    Printf,
    AssertFail,
}

/// An operation that the lanes of a warp do together.
pub struct Collective {
    pub kind: CollectiveKind,
    pub members: Source,
    pub inputs: [Source; 3],
    pub results: Vec<Register>,
}

/// Lanes meet only at collectives of one kind.
#[derive(Clone, Copy, PartialEq)]
pub enum CollectiveKind {
    Sync,
    Shuffle(&'static str),
    Vote(&'static str),
    Match { all: bool },
    Reduce(&'static str, Type),
}

/// A barrier among the warps of a block.
pub struct Barrier {
    pub id: Source,
    /// The threads that it expects; `None` for the whole block.
    pub threads: Option<Source>,
    /// Whether all must execute this very instruction, as for `__syncthreads`.
    pub aligned: bool,
    /// False for `bar.arrive`.
    pub waits: bool,
    pub reduction: Option<Reduction>,
}

/// What `bar.red` computes over a predicate of every thread.
pub struct Reduction {
    /// From the number of threads for which it is true, and the number of all.
    pub combine: fn(u32, u32) -> u64,
    pub input: Source,
    pub result: Register,
}
