//! Turns swaps into renamed arguments, and moves data only where a step could notice.

use std::collections::BTreeSet;

use graphlaunch_ir::{Note, Op, Program, Renaming, Schedule, Stage, Step};

use crate::aliases::Aliases;
use crate::moves::exchange;

pub(crate) fn rename(schedule: &mut Schedule, may_rename: bool) {
    let aliases = Aliases::new(&schedule.program);
    let mut notes = BTreeSet::new();
    for stage in schedule.stages.values_mut() {
        rename_stage(&schedule.program, &aliases, stage, may_rename, &mut notes);
    }
    schedule.notes.extend(notes.into_iter().map(|text| Note { topic: "swap", text }));
}

pub(crate) fn rename_stage(
    program: &Program,
    aliases: &Aliases,
    stage: &mut Stage,
    may_rename: bool,
    notes: &mut BTreeSet<String>,
) {
    let can_rename = |buffer| may_rename && aliases.can_rename(program, buffer);
    let mut renaming = Renaming::default();
    let mut steps = Vec::with_capacity(stage.steps.len());
    let mut last_observer: Option<Step> = None;
    let mut settle = |renaming: &mut Renaming, steps: &mut Vec<Step>, observer: &Step| {
        if !renaming.is_identity() {
            notes.insert(format!(
                "data is moved for `{}` at {}, which may reach a swapped buffer by address",
                program.title(&observer.op),
                observer.site
            ));
        }
        steps.extend(
            renaming
                .settle()
                .into_iter()
                .filter_map(|(one, other)| exchange(program, one, other, &observer.site)),
        );
    };
    let mut moved = Vec::new();
    for mut step in std::mem::take(&mut stage.steps) {
        match step.op {
            Op::Swap(one, other) if can_rename(one) && can_rename(other) => renaming.swap(one, other),
            Op::Swap(one, other) => {
                moved.push(format!("`{}` at {} moves data: one side is pinned, a module variable, or overlaps another buffer", program.title(&step.op), step.site));
                steps.extend(exchange(program, renaming.holder(one), renaming.holder(other), &step.site));
            }
            _ => {
                if step.op.sees_addresses() {
                    settle(&mut renaming, &mut steps, &step);
                    last_observer = Some(step.clone());
                }
                step.op.rename(|buffer| renaming.holder(buffer));
                steps.push(step);
            }
        }
    }
    if let Some(observer) = &last_observer {
        settle(&mut renaming, &mut steps, observer);
    }
    notes.extend(moved);
    stage.renaming.then(&renaming);
    (stage.steps, stage.settled) = (steps, last_observer.is_some());
}
