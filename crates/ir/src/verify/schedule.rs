//! The invariants of a schedule. A broken one is a fault of the compiler, never of the user.
//!
//! - Each stage is named by exactly one item.
//! - A stage holds only steps that can be nodes, and a break item only a break or a read-back.
//! - Each variable is a parameter or the index of an enclosing loop.
//! - A conditional body holds no foreign work, and only a launch with a twin has a guard.
//! - A paced stage is a loop.
//! - Once swaps are renamed, none is left, each renaming is a permutation, and a stage with a step that sees
//!   addresses starts and ends with every buffer in its own memory.
//! - Once temporaries are placed, each that a step uses has a slot that is large enough.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;

use super::{Faults, StepError};
use crate::{Callee, Item, Op, Schedule, Site, Stage, StageId, Step, Storage, Var};

/// How far a schedule has been lowered. Each level has the invariants of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lowered {
    /// It is cut into stages.
    Staged,
    /// Its swaps are renamings.
    Renamed,
    /// Its temporaries have slots.
    Placed,
}

/// Checks the invariants that hold at the level `lowered`.
pub fn verify_schedule(schedule: &Schedule, lowered: Lowered) -> Result<(), Faults> {
    let bound = schedule.program.parameters.iter().map(|parameter| parameter.var).collect();
    let mut verifier = Verifier { schedule, lowered, bound, visits: SecondaryMap::new(), found: Vec::new() };
    verifier.items(&schedule.items);
    for stage in schedule.stages.keys() {
        match verifier.visits[stage] {
            1 => {}
            visits => verifier.stage_fault(stage, format!("{visits} items name it")),
        }
    }
    Faults::unless_empty(verifier.found)
}

struct Verifier<'a> {
    schedule: &'a Schedule,
    lowered: Lowered,
    bound: Vec<Var>,
    visits: SecondaryMap<StageId, usize>,
    found: Vec<StepError>,
}

impl Verifier<'_> {
    fn fault(&mut self, step: &Step, cause: impl ToString) {
        self.found.push(StepError::new(&self.schedule.program, step, cause));
    }

    fn stage_fault(&mut self, stage: StageId, cause: impl ToString) {
        let site = Site::new("the schedule", 0);
        self.found.push(StepError { step: stage.to_string(), site, cause: cause.to_string() });
    }

    fn items(&mut self, items: &[Item]) {
        for item in items {
            let depth = self.bound.len();
            match item {
                Item::Stage(id) => match self.schedule.stages.get(*id) {
                    Some(stage) => self.stage(*id, stage),
                    None => self.stage_fault(*id, "there is no such stage"),
                },
                Item::Loop(repeat, body) => {
                    self.bound.push(repeat.index);
                    self.items(body);
                }
                Item::Switch(_, _, cases) => cases.iter().for_each(|case| self.items(case)),
                Item::Break(step) => {
                    if !matches!(step.op, Op::Break(..) | Op::ReadBack(..)) {
                        self.fault(step, "the host cannot run it");
                    }
                    self.operands(step);
                }
            }
            self.bound.truncate(depth);
        }
    }

    fn stage(&mut self, id: StageId, stage: &Stage) {
        self.visits[id] += 1;
        self.bound.extend(stage.repeat.as_ref().map(|repeat| repeat.index));
        for step in &stage.steps {
            self.node(step, false);
            self.operands(step);
        }
        if stage.pacing.is_some() && stage.repeat.is_none() {
            self.stage_fault(id, "it is paced, but is not a loop");
        }
        if self.lowered < Lowered::Renamed {
            return;
        }
        let (buffers, holders): (BTreeSet<_>, BTreeSet<_>) = stage.renaming.displaced().unzip();
        if buffers != holders {
            self.stage_fault(id, "its renaming is not a permutation");
        }
        if let Some(step) = stage.steps.iter().find(|step| step.op.sees_addresses())
            && !(stage.settled && stage.renaming.is_identity())
        {
            self.fault(step, "it sees addresses, but swapped buffers may be out of place");
        }
    }

    /// Checks that a stage can hold `step`.
    #[deny(clippy::wildcard_enum_match_arm)]
    fn node(&mut self, step: &Step, is_in_body: bool) {
        if is_in_body && step.op.is_foreign() {
            self.fault(step, "a conditional body cannot hold it");
        }
        match &step.op {
            Op::Launch(launch) => {
                let has_twin = match launch.callee {
                    Callee::Kernel(kernel) => self.schedule.program[kernel].twin.is_ok(),
                    Callee::Borrowed(_) => false,
                    Callee::Builtin(..) => true,
                };
                if launch.guard.is_some() && !has_twin {
                    self.fault(step, "it has a guard, but no twin to heed it");
                }
            }
            Op::Conditional(_) => step.op.inner_steps().for_each(|inner| self.node(inner, true)),
            Op::Swap(..) if self.lowered < Lowered::Renamed && !is_in_body => {}
            Op::Swap(..)
            | Op::Call(_)
            | Op::Repeat(_)
            | Op::Switch(_)
            | Op::Formula(_)
            | Op::Break(..)
            | Op::ReadBack(..) => self.fault(step, "it cannot be a node"),
            Op::Copy { .. }
            | Op::Fill { .. }
            | Op::Capture(..)
            | Op::Subgraph(_)
            | Op::PitchedCopy(_)
            | Op::PitchedFill(_)
            | Op::Join
            | Op::Callback(..)
            | Op::Record(_)
            | Op::Wait(_) => {}
        }
    }

    fn operands(&mut self, step: &Step) {
        let (schedule, mut is_bound, mut unplaced) = (self.schedule, true, None);
        step.op.each_expr(|expr| expr.each_var(&mut |var| is_bound &= self.bound.contains(&var)));
        if !is_bound {
            self.fault(step, "it uses the index of a loop that it is not in");
        }
        step.op.each_slice(|slice, _| {
            let buffer = &schedule.program[slice.buffer];
            let room = schedule.placed.get(&slice.buffer).and_then(|slot| schedule.slots.get(*slot));
            if buffer.storage == Storage::Temporary && room.is_none_or(|room| *room < buffer.bytes()) {
                unplaced = Some(&buffer.name);
            }
        });
        if let Some(name) = unplaced.filter(|_| self.lowered >= Lowered::Placed) {
            self.fault(step, format!("the temporary `{name}` has no slot of its size"));
        }
    }
}
