//! Copies one program into another, as a nested graph.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};

use crate::{Block, BlockId, BorrowedId, BufferId, Callee, KernelId, Op, Program, Step};

/// Where the entries of a program's tables are in the tables of the program that takes it in.
#[derive(Default)]
pub struct Renumbering {
    /// Each buffer's new position. Both programs may have had it already, and so for the kernels.
    pub buffers: PrimaryMap<BufferId, BufferId>,
    /// Each kernel's new position.
    pub kernels: PrimaryMap<KernelId, KernelId>,
    /// Each borrowed kernel's new position.
    pub borrowed: PrimaryMap<BorrowedId, BorrowedId>,
    /// The number of captures that come before the program's own.
    pub captures: usize,
    /// The same for host code.
    pub host_code: usize,
    /// The same for events.
    pub events: usize,
}

fn shift(id: &mut impl EntityRef, by: usize) {
    *id = EntityRef::new(id.index() + by);
}

impl Renumbering {
    /// Renumbers all but buffers and blocks.
    #[deny(clippy::wildcard_enum_match_arm)]
    fn apply(&self, op: &mut Op) {
        match op {
            Op::Launch(launch) => match &mut Arc::make_mut(launch).callee {
                Callee::Kernel(kernel) => *kernel = self.kernels[*kernel],
                Callee::Borrowed(kernel) => *kernel = self.borrowed[*kernel],
                Callee::Builtin(..) => {}
            },
            Op::Subgraph(subgraph) => Arc::make_mut(subgraph)
                .steps
                .nodes
                .values_mut()
                .for_each(|node| self.apply(&mut node.work.op)),
            Op::Conditional(conditional) => {
                conditional.bodies.iter_mut().flatten().for_each(|step| self.apply(&mut step.op))
            }
            Op::Capture(id, _) => shift(id, self.captures),
            Op::Callback(id, _) | Op::Break(id, _) | Op::ReadBack(id, _) => shift(id, self.host_code),
            Op::Record(id) | Op::Wait(id) => shift(id, self.events),
            Op::Copy { .. }
            | Op::Fill { .. }
            | Op::Swap(..)
            | Op::Call(_)
            | Op::Repeat(_)
            | Op::Switch(_)
            | Op::Formula(_)
            | Op::PitchedCopy(_)
            | Op::PitchedFill(_)
            | Op::Join => {}
        }
    }
}

impl Program {
    /// Adds the parameters and the blocks of `other`, and gives the block of its top-level steps.
    pub fn import(&mut self, other: &Self, renumbering: &Renumbering) -> BlockId {
        for parameter in &other.parameters {
            if !self.parameters.iter().any(|own| own.var == parameter.var) {
                self.parameters.push(parameter.clone());
            }
        }
        let earlier_blocks = self.blocks.len();
        let renumber = |mut step: Step| {
            step.op.rename(|buffer| renumbering.buffers[buffer]);
            step.op.blocks_mut().iter_mut().for_each(|block| shift(block, earlier_blocks));
            renumbering.apply(&mut step.op);
            step
        };
        let mut add = |block: &Block| self.blocks.push(block.iter().cloned().map(renumber).collect());
        for block in other.blocks.values() {
            add(block);
        }
        add(&other.main)
    }
}
