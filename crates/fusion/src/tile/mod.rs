//! Several passes of a loop in one launch.
//!
//! This is overlapped temporal tiling. A block holds a tile of every field in registers, each thread a small
//! patch of it, and threads exchange the borders of their patches by shuffles and shared memory. Invalid values
//! spread inwards from the tile's sides with each pass, so tiles overlap, and each stores only the part that is
//! still valid.

mod body;
mod code;
mod exchange;
mod layout;
mod model;
mod search;

use graphlaunch_ir::{Expr, Operator, Var};
use graphlaunch_model::DeviceProfile;

use self::body::Body;
use self::exchange::Exchange;
use self::layout::Layout;
pub use self::layout::Tiling;
pub use self::model::Demand;
pub use self::search::Rated;
use crate::fuse::lower;
use crate::lowered::{counted, intern};
use crate::operation::{Checked, Input, check_steps};
use crate::{Action, Array, ArrayId, Lowered, Step};

/// How many forms [`tile`] offers.
const CANDIDATES: usize = 4;
/// The least gain over the untiled form that the model must predict, since it can be wrong.
const LEAST_GAIN: f64 = 1.2;

/// A few forms that each make [`Lowered::passes`] passes of a loop, the model's best first.
///
/// In the result, `index` stands for the first of those passes. The caller repeats one form and makes
/// the remaining passes untiled. `passes_hint` is the loop's count, and favours a small remainder.
///
/// Tiles for a small grid overlap many times over to keep `device`'s multiprocessors busy. A simulator,
/// which pays for every cell, is better served by a profile with few of them.
///
/// # Errors
/// The reason for not tiling: the body cannot be tiled, or the model predicts no gain.
pub fn tile(
    arrays: &[Array],
    body: &[Step],
    index: Var,
    passes_hint: Option<u64>,
    device: &DeviceProfile,
) -> Result<Vec<Lowered>, String> {
    let tiled = Loop::new(arrays, body, index, device)?;
    let rated = tiled.rate(passes_hint);
    let best = rated.first().ok_or("no tile that fits a multiprocessor can make two passes of it")?;
    let untiled = tiled.untiled_microseconds;
    let pays = |rated: &&Rated| rated.microseconds_a_pass * LEAST_GAIN <= untiled;
    if !pays(&best) {
        return Err(format!(
            "it would not pay: the model gives {:.2} µs a pass tiled and {untiled:.2} untiled",
            best.microseconds_a_pass
        ));
    }
    // The model errs differently for different patches, so timing forms with different patches is the most
    // informative.
    let mut chosen: Vec<Tiling> = Vec::new();
    let is_close = |rated: &&Rated| rated.microseconds_a_pass <= 1.3 * best.microseconds_a_pass;
    for Rated { tiling, .. } in rated.iter().take_while(is_close).take_while(pays) {
        if chosen.len() < CANDIDATES && chosen.iter().all(|known| known.cells != tiling.cells) {
            chosen.push(*tiling);
        }
    }
    chosen.iter().map(|tiling| tiled.lower(tiling)).collect()
}

/// A loop that can be tiled. [`tile`] is the short way; this is for tests and for fitting the model.
pub struct Loop<'a> {
    arrays: &'a [Array],
    steps: Vec<Checked>,
    body: Body,
    device: &'a DeviceProfile,
    untiled_microseconds: f64,
}

impl<'a> Loop<'a> {
    /// Analyses a loop's body, in which `index` counts the passes.
    ///
    /// # Errors
    /// Why it cannot be tiled.
    pub fn new(
        arrays: &'a [Array],
        body: &[Step],
        index: Var,
        device: &'a DeviceProfile,
    ) -> Result<Self, String> {
        let steps = check_steps(arrays, body)?;
        let body = Body::new(arrays, &steps, index)?;
        let untiled_microseconds =
            lower(arrays, &steps, body.carried.clone(), device).predicted_microseconds_a_pass;
        Ok(Self { arrays, steps, body, device, untiled_microseconds })
    }

    /// The form with this tiling.
    ///
    /// # Errors
    /// The tiling does not suit the loop or the device.
    pub fn lower(&self, tiling: &Tiling) -> Result<Lowered, String> {
        let unsuitable = || format!("{tiling} do not suit this loop");
        let layout = Layout::new(&self.body, tiling).ok_or_else(unsuitable)?;
        let exchange = Exchange::new(&self.body, tiling);
        let demand =
            Demand::new(&self.body, &layout, &exchange.traffic, self.device).ok_or_else(unsuitable)?;

        let mut arrays = self.arrays.to_vec();
        let (targets, moves) = self.targets(layout.overlaps(), &mut arrays);
        let (kernel, launch, count) = code::write(&arrays, &self.body, &layout, &exchange, &targets, &demand);
        let advance = |passes: u64| {
            let mut launch = launch.clone();
            launch.arguments[count] = code::pass_count(passes);
            [Action::Launch(launch)].into_iter().chain(moves.iter().cloned()).collect::<Vec<_>>()
        };
        let (mut kernels, mut actions, mut interior) = (vec![kernel], advance(tiling.passes), None);

        // The kernel keeps only what the next pass reads. An untiled last pass gives all the rest.
        if self.body.leaves_more {
            interior = Some(std::mem::replace(&mut actions, advance(tiling.passes - 1)));
            let last = self.pass(tiling.passes - 1, &arrays);
            arrays.extend(last.scratch);
            for mut action in last.actions {
                if let Action::Launch(launch) = &mut action {
                    launch.kernel = intern(&mut kernels, last.kernels[launch.kernel].clone());
                }
                actions.push(action);
            }
        }
        Ok(Lowered {
            kernels,
            scratch: arrays.split_off(self.arrays.len()),
            actions,
            interior,
            passes: tiling.passes,
            summary: format!("{tiling}, in {}", counted(layout.blocks(), "block", "blocks")),
            predicted_microseconds_a_pass: demand.microseconds() / tiling.passes as f64,
        })
    }

    /// Where the kernel stores each changed field, and the actions that then put it in its place.
    ///
    /// Tiles that overlap would race if they stored in place.
    fn targets(&self, overlaps: bool, arrays: &mut Vec<Array>) -> (Vec<ArrayId>, Vec<Action>) {
        let (mut targets, mut moves) = (Vec::new(), Vec::new());
        for field in self.body.changed() {
            if !overlaps {
                targets.push(field.id);
                continue;
            }
            let array = arrays[field.id.0].clone();
            let is_free =
                |id: &ArrayId| arrays[id.0].can_swap && arrays[id.0].is_like(&array) && !targets.contains(id);
            let target = self.body.spares.iter().copied().find(is_free).unwrap_or_else(|| {
                arrays.push(array.twin());
                ArrayId(arrays.len() - 1)
            });
            targets.push(target);
            moves.push(match array.can_swap {
                true => Action::Swap(field.id, target),
                false => Action::Copy { from: target, to: field.id },
            });
        }
        (targets, moves)
    }

    /// The untiled form of the pass that comes `later` passes after the index.
    fn pass(&self, later: u64, arrays: &[Array]) -> Lowered {
        let mut steps = self.steps.clone();
        for step in &mut steps {
            let Checked::Operation(operation) = step else { continue };
            for input in &mut operation.inputs {
                if let Input::Number(value, _) = input {
                    *value = in_later_pass(value, self.body.index, later);
                }
            }
        }
        let is_live =
            |(id, array): (usize, &Array)| array.live_after || self.body.carried.get(id) == Some(&true);
        lower(arrays, &steps, arrays.iter().enumerate().map(is_live).collect(), self.device)
    }
}

fn in_later_pass(value: &Expr, index: Var, later: u64) -> Expr {
    value.substitute(index, &Expr::Var(index).binary(Operator::Add, Expr::int(later)))
}
