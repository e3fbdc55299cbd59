//! What the compiler makes of a program, for any pass count.

use std::collections::BTreeMap;

use crate::{BufferId, Choice, Expr, Program, Site, Slice, Step, Stop, Var};

/// A program, cut into pieces that can each be one CUDA graph.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The tables that the steps refer to.
    pub program: Program,
    /// The pieces, which the host runs in order.
    pub items: Vec<Item>,
    /// Every stage that `items` names.
    pub stages: Vec<Stage>,
    /// The size of each piece of memory that temporaries are placed in.
    pub slots: Vec<usize>,
    /// The slot of each temporary that a step uses.
    pub placed: BTreeMap<BufferId, usize>,
    /// The buffer that a run leaves the device's counts in, and what each count means.
    pub tallies: Option<(BufferId, Vec<Tally>)>,
    /// What the passes did, and why not where they did nothing.
    pub notes: Vec<Note>,
}

/// A piece of a schedule.
#[derive(Clone, Debug)]
pub enum Item {
    /// A position in [`Schedule::stages`].
    Stage(usize),
    /// A loop that the host drives, because its body is more than one stage.
    Loop(Loop, Vec<Item>),
    /// A choice that the host makes, after reading the flag.
    Switch(Slice, Choice, Vec<Vec<Item>>),
    /// A foreign step that runs on the caller's thread, once the device is idle.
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

/// How the host follows a loop a block behind the device, so that it can end it without stalling it.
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
    /// The foreign step to hand each entry to.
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

/// A straight list of steps, run once or as the body of a loop. Several passes make a [`Region`].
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
}

/// Some passes of a stage as nodes and edges: one CUDA graph.
#[derive(Clone, Debug)]
pub struct Region {
    /// In an order that respects the edges. The stage's index is that of the first pass.
    pub nodes: Vec<Node>,
    /// What the passes' swaps amount to.
    pub renaming: Renaming,
}

/// A step in a region.
#[derive(Clone, Debug)]
pub struct Node {
    /// The step.
    pub step: Step,
    /// The edges into it, none implied by the others.
    pub after: Vec<Edge>,
    /// The chain of nodes that it belongs to. Chains can run side by side.
    pub lane: u8,
    /// The conditional node, and which body of it, that it is in. Edges stay within a body.
    pub parent: Option<(usize, usize)>,
}

impl Node {
    /// Whether the node must run the twin of its kernel that waits for its predecessors.
    pub fn waits(&self) -> bool {
        self.after.iter().any(|edge| edge.relaxed)
    }
}

/// A dependency on an earlier node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The earlier node's position.
    pub from: usize,
    /// Why it is there.
    pub reason: Reason,
    /// Whether the later kernel may be scheduled early, and do the waiting itself.
    pub relaxed: bool,
}

/// Why one node follows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Both use this buffer.
    Conflict(BufferId, Hazard),
    /// Both print, or run foreign code, whose own state is hidden.
    Output,
    /// The effects of one are unknown.
    Unknown,
    /// Recorded order: branching is off, or there are enough branches already.
    Order,
}

/// The ways in which two uses of memory conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Hazard {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
}

/// One line of the compile report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The pass that speaks.
    pub pass: &'static str,
    /// What it did, or why it did not.
    pub text: String,
}

/// The effect of swaps that moved no data: which buffer's memory now holds each buffer's contents.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Renaming(BTreeMap<BufferId, BufferId>);

impl Renaming {
    /// The buffer whose memory holds `buffer`.
    pub fn holder(&self, buffer: BufferId) -> BufferId {
        self.0.get(&buffer).copied().unwrap_or(buffer)
    }

    /// Each buffer that is away from its own memory, with its holder.
    pub fn displaced(&self) -> impl Iterator<Item = (BufferId, BufferId)> + '_ {
        self.0.iter().map(|(buffer, holder)| (*buffer, *holder))
    }

    /// Whether every buffer is in its own memory.
    pub fn is_identity(&self) -> bool {
        self.0.is_empty()
    }

    /// Records that `holder`'s memory holds `buffer`. The caller keeps the whole a permutation.
    pub fn set(&mut self, buffer: BufferId, holder: BufferId) {
        if buffer == holder {
            self.0.remove(&buffer);
        } else {
            self.0.insert(buffer, holder);
        }
    }

    /// Adds a swap.
    pub fn swap(&mut self, one: BufferId, other: BufferId) {
        let holders = (self.holder(one), self.holder(other));
        self.set(one, holders.1);
        self.set(other, holders.0);
    }

    /// Adds the swaps of `later`.
    pub fn then(&mut self, later: &Self) {
        let moved: Vec<_> = later.displaced().map(|(buffer, holder)| (buffer, self.holder(holder))).collect();
        for (buffer, holder) in moved {
            self.set(buffer, holder);
        }
    }

    /// The swaps of `times` repetitions.
    pub fn repeated(&self, mut times: u64) -> Self {
        let (mut total, mut power) = (Self::default(), self.clone());
        while times > 0 {
            if times % 2 == 1 {
                total.then(&power);
            }
            power.then(&power.clone());
            times /= 2;
        }
        total
    }

    /// Returns to the identity, and gives the pairs of memories to exchange, in order, to get there.
    pub fn settle(&mut self) -> Vec<(BufferId, BufferId)> {
        let mut exchanges = Vec::new();
        // Along a cycle, each exchange brings one buffer home and passes the stranger on.
        while let Some((first, mut holder)) = self.0.pop_first() {
            let mut buffer = first;
            while holder != first {
                exchanges.push((buffer, holder));
                buffer = holder;
                holder = self.0.remove(&buffer).unwrap_or(first);
            }
        }
        exchanges
    }

    /// The number of repetitions after which every buffer is back, capped at `u32::MAX`.
    pub fn period(&self) -> u64 {
        let mut left = self.0.clone();
        let mut period = 1;
        while let Some((_, mut holder)) = left.pop_first() {
            let mut length = 1;
            while let Some(next) = left.remove(&holder) {
                (holder, length) = (next, length + 1);
            }
            period = crate::common_period(period, length);
        }
        period
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settling_moves_each_buffer_to_where_real_swaps_would() {
        let swaps = [(0, 1), (1, 2), (3, 4), (0, 5), (2, 0), (4, 1), (0, 1)];
        for count in 0..=swaps.len() {
            let (mut moved, mut renamed, mut renaming) =
                ([0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], Renaming::default());
            for &(one, other) in &swaps[..count] {
                moved.swap(one as usize, other as usize);
                renaming.swap(BufferId(one), BufferId(other));
            }
            renaming.settle().iter().for_each(|(one, other)| renamed.swap(one.index(), other.index()));
            assert_eq!(renamed, moved);
            assert!(renaming.is_identity());
        }
    }

    #[test]
    fn the_period_is_the_least_common_multiple_of_the_cycles() {
        let mut pass = Renaming::default();
        for (one, other) in [(0, 1), (2, 3), (3, 4)] {
            pass.swap(BufferId(one), BufferId(other));
        }
        assert_eq!(pass.period(), 6);
        let mut total = Renaming::default();
        let returns: Vec<bool> = (0..6)
            .map(|_| {
                total.then(&pass);
                total.is_identity()
            })
            .collect();
        assert_eq!(returns, [false, false, false, false, false, true]);
    }
}
