//! Choosing how many passes go into a graph.

use crate::{Batching, LaunchCosts, PassShape, Timeline};

/// The most nodes that passes are unrolled to. Past it a replay's gap is under 0.2% of its time,
/// while creation grows faster than linearly.
pub const MAX_BATCH_NODES: u64 = 1024;

/// The work that a choice should serve.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    /// The passes to run now.
    pub passes: u64,
    /// How often about as many are expected to be run, this time included.
    pub times: u64,
    /// Whether it will be exactly as many each time, so that a graph can be cut to fit.
    pub same_count: bool,
    /// The batch sizes that exist already, and so cost nothing to create.
    pub built: &'a [u64],
}

/// The batching with the least expected time, creation included.
///
/// Kernels are assumed to take no time. Their real time adds equally to every choice that keeps the device
/// busy, and only makes it easier to keep it busy.
pub fn choose_batching(costs: &LaunchCosts, shape: &PassShape, demand: &Demand<'_>) -> Batching {
    let pass_time = costs.least_pass_time(shape);
    let time = |batching: &Batching, creating: bool| {
        let mut timeline = Timeline::default();
        timeline.add(costs, shape, batching, pass_time, |size| !creating || demand.built.contains(&size));
        timeline.total(costs)
    };
    let later_times = demand.times.saturating_sub(1) as f64;
    let mut best = cover(demand.passes, &[], demand.built);
    let mut least = time(&best, false) * (1.0 + later_times);
    let mut consider = |first: Batching, later_time: f64| {
        let total = time(&first, true) + later_times * later_time;
        if total < least {
            (best, least) = (first, total);
        }
    };

    let sizes = candidate_sizes(shape, demand);
    for &size in &sizes {
        let whole = cover(demand.passes, &[size], demand.built);
        let later_time = time(&whole, false);
        consider(whole, later_time);
        let rest = demand.passes % size;
        if rest > 0 && demand.same_count && demand.times > 1 {
            let fitted = cover(demand.passes, &[size, rest], &[]);
            let later_time = time(&fitted, false);
            consider(fitted, later_time);
        }
        if demand.built.contains(&size) {
            continue;
        }
        // Replays of a small graph keep the device busy while the host builds the large one.
        for &starter in sizes.iter().take_while(|starter| {
            **starter * 4 <= size && **starter * shape.nodes <= 64.max(shape.nodes * shape.period)
        }) {
            let (host, device) = costs.replay(shape, starter, pass_time);
            let lead = (costs.creation(shape, size) / (device - host)).ceil() * starter as f64;
            if device > host && lead + size as f64 <= demand.passes as f64 {
                let replays = (demand.passes - lead as u64) / size;
                let rest = demand.passes - replays * size;
                consider(
                    Batching {
                        batches: vec![(starter, rest / starter), (size, replays)],
                        plain: rest % starter,
                    },
                    later_time,
                );
            }
        }
    }
    best
}

/// Covers `passes` with the `chosen` sizes in order, and what is left with `built` ones.
fn cover(mut passes: u64, chosen: &[u64], built: &[u64]) -> Batching {
    let mut batches = Vec::new();
    let mut chosen = chosen.iter().copied();
    while let Some(size) =
        chosen.next().or_else(|| built.iter().copied().filter(|size| *size <= passes).max())
    {
        batches.push((size, passes / size));
        passes %= size;
    }
    Batching { batches, plain: passes }
}

/// Sizes worth comparing, in rising order.
fn candidate_sizes(shape: &PassShape, demand: &Demand<'_>) -> Vec<u64> {
    let room = (MAX_BATCH_NODES / shape.nodes).max(2);
    // Whole periods replay with the same addresses; other sizes are patched before each replay.
    let unit = if shape.period <= room.min(demand.passes) { shape.period } else { 1 };
    let most = room.min(demand.passes) / unit;
    let mut sizes = Vec::new();
    let mut low = 1;
    while low <= most {
        if demand.same_count {
            let high = (low + low / 4).min(most);
            sizes
                .extend((low..=high).rev().map(|units| units * unit).min_by_key(|size| demand.passes % size));
            low = high + 1;
        } else {
            // Powers of two serve any count, so their number stays small.
            sizes.push(low * unit);
            low *= 2;
        }
    }
    if demand.same_count && demand.passes <= room && !sizes.contains(&demand.passes) && demand.passes > 0 {
        sizes.push(demand.passes);
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: PassShape =
        PassShape { nodes: 1, operands: 1, depth: 1, lanes: 1, indexed: 0, period: 1, relaxed: true };

    fn choose(shape: &PassShape, passes: u64, times: u64) -> Batching {
        choose_batching(&LaunchCosts::H100, shape, &Demand { passes, times, same_count: true, built: &[] })
    }

    fn largest(batching: &Batching) -> u64 {
        batching.batches.iter().map(|(size, _)| *size).max().unwrap_or(0)
    }

    #[test]
    fn a_short_loop_is_not_worth_a_graph_until_it_repeats() {
        assert_eq!(choose(&LINE, 8, 1), Batching { batches: vec![], plain: 8 });
        assert_eq!(choose(&LINE, 8, 1000), Batching { batches: vec![(8, 1)], plain: 0 });
    }

    #[test]
    fn longer_runs_take_larger_batches() {
        let sizes = [100, 10_000, 1_000_000].map(|passes| largest(&choose(&LINE, passes, 1)));
        assert!(1 < sizes[0] && sizes[0] < sizes[1] && sizes[1] < sizes[2], "{sizes:?}");
    }

    #[test]
    fn a_small_graph_runs_while_a_large_one_is_built() {
        let batching = choose(&LINE, 200_000, 1);
        assert!(batching.batches.len() == 2 && batching.batches[0].0 < batching.batches[1].0, "{batching:?}");
    }

    #[test]
    fn every_choice_covers_exactly_the_passes_asked_for() {
        for (nodes, period) in [(1, 1), (1, 2), (3, 6), (8, 2), (700, 3), (5000, 2), (2, 9999)] {
            let shape = PassShape { nodes, depth: nodes, period, ..LINE };
            for passes in (0..70).chain([997, 10_001, 1 << 40]) {
                for (times, same_count, built) in
                    [(1, true, &[][..]), (50, true, &[6, 2]), (50, false, &[64])]
                {
                    let batching = choose_batching(
                        &LaunchCosts::H100,
                        &shape,
                        &Demand { passes, times, same_count, built },
                    );
                    let batched: u64 = batching.batches.iter().map(|(size, replays)| size * replays).sum();
                    assert_eq!(batched + batching.plain, passes);
                    assert!(batching.batches.iter().all(|(size, replays)| *size > 0 && *replays > 0));
                }
            }
        }
    }
}
