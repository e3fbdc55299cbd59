//! What the compiler makes of a program, for any pass count.

use std::collections::BTreeMap;

use cranelift_entity::PrimaryMap;

use crate::{BufferId, Choice, Expr, Op, Program, Renaming, Site, Slice, SlotId, StageId, Step, Stop, Var};

/// A program, cut into pieces that can each be one CUDA graph.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The tables that the steps refer to.
    pub program: Program,
    /// The pieces, which the host runs in order.
    pub items: Vec<Item>,
    /// Every stage that `items` names.
    pub stages: PrimaryMap<StageId, Stage>,
    /// The size of each piece of memory that temporaries are placed in.
    pub slots: PrimaryMap<SlotId, usize>,
    /// The slot of each temporary that a step uses.
    pub placed: BTreeMap<BufferId, SlotId>,
    /// The counts that the device keeps, if it keeps any.
    pub tallies: Option<Tallies>,
    /// What the phases did, and why not where they did nothing.
    pub notes: Vec<Note>,
}

/// The counts that the device keeps in a run.
#[derive(Clone, Debug)]
pub struct Tallies {
    /// The buffer that a run leaves them in.
    pub buffer: BufferId,
    /// Where each count is, and what it means.
    pub counts: Vec<Tally>,
}

/// A piece of a schedule.
#[derive(Clone, Debug)]
pub enum Item {
    /// Steps that the device runs without the host.
    Stage(StageId),
    /// A loop that the host drives, because its body is more than one stage.
    Loop(Loop, Vec<Item>),
    /// A choice that the host makes, after reading the flag.
    Switch(Slice, Choice, Vec<Vec<Item>>),
    /// A break or a read-back, which runs on the caller's thread, once the device is idle.
    Break(Step),
}

/// A count that only the device can keep, because it decides what runs.
#[derive(Clone, Debug)]
pub struct Tally {
    /// Its position among the 64-bit counts.
    pub word: usize,
    /// What one stands for.
    pub means: Vec<Counted>,
}

/// Something that a run reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// This many kernel executions.
    Kernels(u64),
    /// This many passes of the loop with this index.
    Passes(Var, u64),
    /// That loop was ended by its flag.
    Stopped(Var),
    /// That loop has a flag, but made all its passes.
    Exhausted(Var),
}

/// How the host paces a loop: it stays one block of passes behind the device, so it can end the loop without
/// stalling it.
#[derive(Clone, Debug)]
pub struct Pacing {
    /// The passes in a block.
    pub block: u64,
    /// For a loop with a flag, a word that stays 0 until it has ended, then holds its passes plus 1.
    /// Passes after that do nothing.
    pub report: Option<BufferId>,
    /// The read-backs of a pass.
    pub readers: Vec<Reader>,
}

/// A read-back that goes through a ring of two blocks of entries.
#[derive(Clone, Debug)]
pub struct Reader {
    /// The read-back to hand each entry to.
    pub step: Step,
    /// The ring; its first axis is the entry.
    pub ring: BufferId,
}

/// What a schedule keeps of a `repeat`.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The number of passes.
    pub count: Expr,
    /// The pass number.
    pub index: Var,
    /// Where it was written.
    pub site: Site,
    /// The flag, if the host is to test it.
    pub stop: Option<Stop>,
}

/// A straight list of steps, run once or as the body of a loop. Several passes make a [`Region`](crate::Region).
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// One pass. Swaps are gone: a buffer's name means the memory that held it as the pass began.
    pub steps: Vec<Step>,
    /// The loop, unless the steps run once.
    pub repeat: Option<Loop>,
    /// The inner loops that were written out in `steps`, by index, with their passes.
    pub unrolled: Vec<(Var, u64)>,
    /// What one pass's swaps amount to.
    pub renaming: Renaming,
    /// Whether every buffer must be in its own memory before a pass, because a step may reach
    /// buffers by address. Such a pass also leaves them there.
    pub settled: bool,
    /// How the host follows the loop, if it must.
    pub pacing: Option<Pacing>,
}

impl Stage {
    /// The steps of one pass, each conditional node followed by those of its bodies.
    pub fn all_steps(&self) -> Vec<&Step> {
        fn gather<'a>(step: &'a Step, found: &mut Vec<&'a Step>) {
            found.push(step);
            step.op.inner_steps().for_each(|inner| gather(inner, found));
        }
        let mut found = Vec::with_capacity(self.steps.len());
        self.steps.iter().for_each(|step| gather(step, &mut found));
        found
    }

    /// The step of each node in a region of one pass: [`Self::all_steps`] with the subgraphs opened.
    pub fn node_steps(&self) -> Vec<&Step> {
        let steps = self.all_steps();
        if !steps.iter().any(|step| matches!(step.op, Op::Subgraph(_))) {
            return steps;
        }
        steps.into_iter().flat_map(Step::opened).collect()
    }
}

/// One line of the compile report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The optimisation that it is about.
    pub topic: &'static str,
    /// What that did, or why it did nothing.
    pub text: String,
}
