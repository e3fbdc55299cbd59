//! A straight run of steps in few launches.
//!
//! Swaps become renamings, and steps whose results nothing needs are removed. The rest are gathered into
//! [`Sweep`]s. A sweep visits every cell once, and keeps the values between its steps in registers. Sweeps then
//! share a launch if they are independent, or if they are small enough for one block, which can synchronise
//! between them.

mod cells;
mod launch;
mod sweep;

use graphlaunch_model::DeviceProfile;

use self::launch::Group;
use self::sweep::{Sweep, partial_totals};
use crate::lowered::{counted, intern};
use crate::operation::{Checked, Input, Operation, check_steps, needed_steps};
use crate::writer::computed_as;
use crate::{Action, Array, ArrayId, Formula, Lowered, Step};

/// How many sweeps a step may move back past, which keeps the work linear in the steps.
const LOOK_BACK: usize = 8;

/// One formula alone, as mode `plain` runs it. Its output is written even if it is not `live_after`.
///
/// # Errors
/// Those of [`check`](crate::check).
pub fn single(arrays: &[Array], formula: &Formula, device: &DeviceProfile) -> Result<Lowered, String> {
    let steps = check_steps(arrays, &[Step::Formula(formula.clone())])?;
    Ok(lower(arrays, &steps, (0..arrays.len()).map(|id| id == formula.to.0).collect(), device))
}

/// The steps, once, in as few launches as they allow. Steps whose results nothing needs are left out.
///
/// If the steps are a loop's body, whatever the next pass reads must be marked `live_after`.
///
/// # Errors
/// Why not: a step is not valid.
pub fn fuse(arrays: &[Array], steps: &[Step], device: &DeviceProfile) -> Result<Lowered, String> {
    let live = arrays.iter().map(|array| array.live_after).collect();
    Ok(lower(arrays, &check_steps(arrays, steps)?, live, device))
}

/// Fuses `steps`. Only the arrays marked in `live` are sure to have their values afterwards.
pub(crate) fn lower(
    given: &[Array],
    steps: &[Checked],
    mut live: Vec<bool>,
    device: &DeviceProfile,
) -> Lowered {
    let mut arrays = given.to_vec();
    let needed = needed_steps(steps, &mut live.clone());
    let needed = through_scratch(needed, &mut arrays);
    let (operations, mut holder) = without_swaps(needed, arrays.len());
    live.resize(arrays.len(), false);
    let mut live_storage = vec![false; arrays.len()];
    holder.iter().zip(&live).for_each(|(storage, is_live)| live_storage[storage.0] = *is_live);

    let mut sweeps = gather(operations, &arrays);
    for sweep in sweeps.iter_mut().rev() {
        sweep.settle_stores(&mut live_storage);
    }
    let (mut kernels, mut actions, mut microseconds) = (Vec::new(), Vec::new(), 0.0);
    for group in Group::all(sweeps, &arrays) {
        microseconds += group.microseconds(&arrays, device);
        let (kernel, mut launch) = group.write(&arrays, device);
        launch.kernel = intern(&mut kernels, kernel);
        actions.push(Action::Launch(launch));
    }
    let work = steps.iter().filter(|step| matches!(step, Checked::Operation(_))).count();
    let summary =
        format!("{} in {}", counted(work, "step", "steps"), counted(actions.len(), "launch", "launches"));

    for id in (0..holder.len()).filter(|id| live[*id]).map(ArrayId) {
        let storage = holder[id.0];
        if let Some(displaced) = (storage != id).then(|| holder.iter().position(|held| *held == id)).flatten()
        {
            actions.push(Action::Swap(id, storage));
            holder.swap(id.0, displaced);
        }
    }
    let scratch = arrays.split_off(given.len());
    let predicted_microseconds_a_pass = microseconds;
    Lowered { kernels, scratch, actions, interior: None, passes: 1, summary, predicted_microseconds_a_pass }
}

/// Splits the steps that one launch cannot do: stencils in place, and reductions over several blocks.
fn through_scratch(steps: Vec<Checked>, arrays: &mut Vec<Array>) -> Vec<Checked> {
    let (mut result, mut twins) = (Vec::new(), Vec::<ArrayId>::new());
    for step in steps {
        let Checked::Operation(mut operation) = step else {
            result.push(step);
            continue;
        };
        let (to, output) = (operation.to, arrays[operation.to.0].clone());
        let mut add = |array| {
            arrays.push(array);
            ArrayId(arrays.len() - 1)
        };
        let mut finish = None;
        if operation.reduction.is_some() {
            if let Some(blocks) = partial_totals(operation.cells()) {
                operation.to = add(Array::new(computed_as(output.ty), &[blocks]).twin());
                let total = Operation::moving(Input::Cell(operation.to), to, &[blocks]);
                finish =
                    Some(Checked::Operation(Box::new(Operation { reduction: operation.reduction, ..total })));
            }
        } else if operation.reads_elsewhere(to) {
            operation.to =
                twins.iter().copied().find(|id| arrays[id.0].is_like(&output)).unwrap_or_else(|| {
                    arrays.push(output.twin());
                    twins.push(ArrayId(arrays.len() - 1));
                    ArrayId(arrays.len() - 1)
                });
            finish = Some(if output.can_swap {
                Checked::Swap(to, operation.to)
            } else {
                Checked::Operation(Box::new(Operation::moving(Input::Cell(operation.to), to, &output.shape)))
            });
        }
        result.push(Checked::Operation(operation));
        result.extend(finish);
    }
    result
}

/// The operations on the storage that holds each value, and which storage holds each array at the end.
fn without_swaps(steps: Vec<Checked>, arrays: usize) -> (Vec<Operation>, Vec<ArrayId>) {
    let mut holder: Vec<ArrayId> = (0..arrays).map(ArrayId).collect();
    let mut operations = Vec::new();
    for step in steps {
        match step {
            Checked::Swap(one, other) => holder.swap(one.0, other.0),
            Checked::Operation(mut operation) => {
                operation.rename(|id| holder[id.0]);
                operations.push(*operation);
            }
        }
    }
    (operations, holder)
}

fn gather(operations: Vec<Operation>, arrays: &[Array]) -> Vec<Sweep> {
    let mut sweeps: Vec<Sweep> = Vec::new();
    for operation in operations {
        let stop = (sweeps.iter_mut().rev().take(LOOK_BACK))
            .find(|sweep| sweep.admits(&operation, arrays) || sweep.conflicts_with(&operation));
        match stop {
            Some(sweep) if sweep.admits(&operation, arrays) => sweep.operations.push(operation),
            _ => sweeps.push(Sweep::new(operation)),
        }
    }
    sweeps
}
