//! One step of a graph.

use std::sync::Arc;

use crate::{
    Address, BlockId, BufferId, CaptureId, Dag, Declared, EventId, Expr, Formula, HostCodeId, Launch,
    PitchedCopy, PitchedFill, Site, Slice, Var,
};

/// An operation and the place where the user wrote it.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it does.
    pub op: Op,
    /// Where it was written.
    pub site: Site,
}

impl Step {
    /// The steps of a subgraph, or else this step itself.
    pub fn opened(&self) -> impl Iterator<Item = &Self> {
        let subgraph = if let Op::Subgraph(subgraph) = &self.op { Some(subgraph) } else { None };
        let own = subgraph.is_none().then_some(self);
        own.into_iter().chain(subgraph.into_iter().flat_map(|subgraph| subgraph.steps.work()))
    }
}

/// The operations.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Op {
    /// Runs a kernel. Phases copy steps often and change few, so the copies share it.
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
    /// A formula. It is replaced by generated kernels before all other phases.
    Formula(Box<Formula>),
    /// Calls host code that queues work on a stream. A graph captures that work.
    Capture(CaptureId, Box<Declared>),
    /// Captured work whose nodes are known. The copies of a step share it until one changes it.
    Subgraph(Arc<Subgraph>),
    /// A captured copy.
    PitchedCopy(Box<PitchedCopy<Address>>),
    /// A captured fill.
    PitchedFill(Box<PitchedFill<Address>>),
    /// A captured node that only orders others.
    Join,
    /// Host code that the driver calls when the device gets there.
    Callback(HostCodeId, Box<Declared>),
    /// Host code on the caller's thread, with the device idle. No graph can span it.
    Break(HostCodeId, Box<Declared>),
    /// Hands a slice's contents to host code, which need not be at once.
    ReadBack(HostCodeId, Slice),
    /// Marks an event.
    Record(EventId),
    /// Waits for an event.
    Wait(EventId),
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

/// Captured work as steps, with the edges that it came with.
///
/// Its steps are launches, pitched copies, pitched fills and joins. If the effects of all of them are known,
/// the compiler treats them as if they had been recorded one by one. Otherwise they keep their edges, and
/// the whole is ordered against other steps by what was declared of it.
#[derive(Clone, Debug)]
pub struct Subgraph {
    /// The steps and their edges.
    pub steps: Dag<Step>,
    /// The effects of the whole. Its operands cover every slice that a step names.
    pub declared: Declared,
}

impl Subgraph {
    /// A subgraph whose declaration is widened to cover all that its steps are seen to do.
    pub fn new(steps: Dag<Step>, mut declared: Declared) -> Self {
        for step in steps.work() {
            step.op.each_slice(|slice, access| {
                match declared.operands.iter_mut().find(|(own, _)| own == slice) {
                    Some((_, own)) => *own = own.or(access),
                    None => declared.operands.push((slice.clone(), access)),
                }
            });
        }
        Self { steps, declared }
    }

    /// Whether the effects of each step are known, so that the given edges are not needed.
    pub fn is_transparent(&self) -> bool {
        self.steps.work().all(|step| step.op.unknown_effects().is_none())
    }
}
