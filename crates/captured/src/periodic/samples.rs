//! Which periods of a loop are worth comparing with the first. Capturing them all would cost more than
//! batching saves.

use std::collections::BTreeSet;

use graphlaunch_ir::common_period;

/// Whole periods after the first, in rising order.
///
/// The periods to sample. The second shows what changes on each step, and, compared with the first, what
/// happens when `i % k == 0`. The last shows what starts or stops on the way. Those around the roundest numbers
/// show what happens when `(i + 1) % k == 0` or `i > 0 && i % k == 0`.
pub(super) fn periods(steps: u64, period: u64) -> BTreeSet<u64> {
    let (whole, last_step) = (steps / period, steps.saturating_sub(1).max(1));
    let multiples_of_all = (2..=20).scan(1, |multiple, factor| {
        *multiple = common_period(*multiple, factor);
        Some(*multiple)
    });
    let most_divisible = multiples_of_all.take_while(|multiple| *multiple <= last_step).last().unwrap_or(1);
    let round = [10u64.pow(last_step.ilog10()), 1 << last_step.ilog2(), most_divisible];
    let around = round.into_iter().flat_map(|step| [(step - 1) / period, step / period]);
    around.chain([1, whole.saturating_sub(1)]).filter(|sample| (1..whole).contains(sample)).collect()
}
