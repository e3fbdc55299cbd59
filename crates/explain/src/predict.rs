//! Finds the loop among plain launches, and predicts what batching it into graphs would gain.

use std::ops::Range;

use graphlaunch_model::{Demand, LaunchCosts, PassShape, choose_batching};
use serde::Serialize;

use crate::causes::{Blame, LONGEST_LAUNCH, blame};
use crate::span::{Cover, Span};
use crate::timeline::Timeline;
use crate::trace::Work;
use crate::units::hundredths;

const FEWEST_PASSES: usize = 3;
const FEWEST_LAUNCHES: usize = 16;
/// Up to this length, a kernel may run differently in a graph, where caches stay warm.
const SHORT_KERNEL: f64 = 4.0;

/// How far the host's and the device's times are trusted. The host's differ by this much between two runs.
const MEASURED_DOUBT: (f64, f64) = (0.2, 0.15);
const ASSUMED_DOUBT: (f64, f64) = (0.35, 0.2);
/// PyTorch's profiler also times every operator, at a cost that its trace does not tell.
/// This much of the host's time is taken to be the program's own.
const PROFILED_SHARE: f64 = 0.75;

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    /// The kernels of one pass.
    pub sequence: Vec<String>,
    pub passes: usize,
    /// The passes to put in one graph.
    pub batch: u64,
    pub speedup: f64,
    pub speedup_low: f64,
    pub speedup_high: f64,
    /// A pass as it runs now, untraced.
    #[serde(skip)]
    pub plain: f64,
    #[serde(skip)]
    pub batched: f64,
    #[serde(skip)]
    pub creation: f64,
    /// Whether the host waits for the GPU in each pass.
    #[serde(skip)]
    pub synchronizes: bool,
}

/// One pass of a loop as it would run untraced.
struct Pass {
    launches: f64,
    /// The host's time, waits included.
    host: f64,
    /// The kernels that do not overlap another, each of which has a gap before it.
    in_line: f64,
    /// The device's time beyond that of empty kernels.
    work: f64,
    synchronizes: bool,
}

pub fn predict(timeline: &Timeline<'_>) -> Option<Prediction> {
    let plain =
        timeline.steady_kernels().map(|(_, work)| work).filter(|work| !work.in_graph && work.call.is_some());
    let mut launches: Vec<&Work> = plain.collect();
    // Streams run their kernels in any order, but the host launches them in one.
    launches.sort_by(|a, b| timeline.launch(a).start.total_cmp(&timeline.launch(b).start));
    let (period, stretch) = find_loop(&launches.iter().map(|work| work.name).collect::<Vec<_>>())?;
    let passes = stretch.len() / period;
    let launches = &launches[stretch][..passes * period];
    let pass = measure(timeline, launches, period)?;

    let costs = &timeline.costs;
    let model = LaunchCosts {
        plain_launch: pass.host / pass.launches,
        plain_kernel: costs.plain_kernel,
        node: costs.node,
        replay_launch: costs.replay_launch,
        replay_gap: costs.replay_gap,
        create_graph: costs.create_graph,
        create_node: costs.create_node,
        ..LaunchCosts::H100
    }
    .clamped();
    let shape = PassShape {
        nodes: period as u64,
        operands: 0,
        depth: period as u64,
        lanes: 1,
        indexed: 0,
        period: 1,
        relaxed: false,
    };
    let demand = Demand { passes: passes as u64, times: 1, same_count: true, built: &[] };
    let sizes = choose_batching(&model, &shape, &demand).batches;
    let batch = sizes.iter().map(|(size, _)| *size).max().filter(|_| !pass.synchronizes).unwrap_or(1);

    // The time of a pass now and batched, if the host and the graph's nodes are slower by these shares.
    let times = |host_error: f64, device_error: f64| {
        // Long kernels take as long either way, and so does a host that waits for them: only overheads are in doubt.
        let nodes = pass.work + pass.in_line * model.node;
        let nodes = nodes + device_error * nodes.min(SHORT_KERNEL * pass.in_line);
        let overhead = (pass.host - pass.work).max(pass.launches * costs.plain_launch).min(pass.host);
        let plain = (pass.host + host_error * overhead).max(pass.work + pass.in_line * model.plain_kernel);
        let (host, device) = model.replay(&shape, batch, nodes);
        (
            plain,
            if pass.synchronizes { host + device + model.latency } else { host.max(device) / batch as f64 },
        )
    };
    let speedup = |(plain, batched): (f64, f64)| hundredths(plain / batched);
    let (host_doubt, device_doubt) =
        if timeline.trace.calibration().is_some() { MEASURED_DOUBT } else { ASSUMED_DOUBT };
    let (plain, batched) = times(0.0, 0.0);
    Some(Prediction {
        sequence: launches[..period].iter().map(|work| timeline.trace.name(work.name).into()).collect(),
        passes,
        batch,
        speedup: speedup((plain, batched)),
        speedup_low: speedup(times(-host_doubt, device_doubt)),
        speedup_high: speedup(times(host_doubt, -device_doubt)),
        plain,
        batched,
        creation: model.creation(&shape, batch),
        synchronizes: pass.synchronizes,
    })
}

/// There is none if the loop must be repaired before a graph can hold it, or is slow for another reason.
fn measure(timeline: &Timeline<'_>, launches: &[&Work], period: usize) -> Option<Pass> {
    let starts: Vec<f64> = launches.iter().step_by(period).map(|work| timeline.launch(work).start).collect();
    let passes = || starts.windows(2).map(|pair| Span::new(pair[0], pair[1]));
    let first = timeline.call(launches[0])?;
    let most_passes_have = |blames: &[Blame]| {
        let calls = timeline
            .trace
            .calls
            .iter()
            .filter(|call| (call.process, call.thread) == (first.process, first.thread));
        let guilty = calls.filter(|call| blame(timeline, call).is_some_and(|blame| blames.contains(&blame)));
        let blocked: Cover = guilty.map(|call| call.span).collect();
        median(passes().map(|pass| blocked.within(pass))) > 0.0
    };
    if most_passes_have(&[Blame::ImplicitSync, Blame::PageableCopy]) {
        return None;
    }

    let costs = &timeline.costs;
    let traced = median(passes().map(Span::length));
    // A graph removes launches, not what else the host computes.
    if traced > period as f64 * LONGEST_LAUNCH
        && median(passes().map(|pass| timeline.kernels.within(pass))) < traced / 2.0
    {
        return None;
    }
    let host = match timeline.trace.recorder {
        // The tracer's share of the time cannot be larger than its share of a bare launch.
        Some(_) => (traced - period as f64 * costs.tracing())
            .max(traced * (1.0 - costs.tracing() / costs.traced_launch)),
        None => traced * PROFILED_SHARE,
    };

    // Copies and fills inside the loop stay in the graph, and kernels that overlap now will overlap there.
    let kernels: Cover = launches.iter().map(|work| work.span).collect();
    let whole = Span::new(kernels.spans.first()?.start, kernels.spans.last()?.end);
    let busy: Cover =
        timeline.works.iter().map(|work| work.span).filter(|span| span.overlap(whole) > 0.0).collect();
    let in_line = (busy.spans.len() as f64 / starts.len() as f64).min(period as f64);
    let work = (busy.total() / starts.len() as f64 - in_line * costs.traced_kernel).max(0.0);
    Some(Pass {
        launches: period as f64,
        host,
        in_line,
        work,
        synchronizes: most_passes_have(&[Blame::HostSync]),
    })
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

/// The period and the extent of the longest stretch that repeats, from among those around a few places.
fn find_loop(names: &[u32]) -> Option<(usize, Range<usize>)> {
    let mut best: Option<(usize, Range<usize>)> = None;
    for from in (0..8).map(|eighth| names.len() * eighth / 8) {
        let matches = prefix_matches(&names[from..]);
        let repeats = (1..matches.len()).filter(|&period| matches[period] >= (FEWEST_PASSES - 1) * period);
        // Multiples of a period reach exactly as far, so the least is taken.
        let Some(period) = repeats.min_by_key(|&period| std::cmp::Reverse(period + matches[period])) else {
            continue;
        };
        let start = (0..from).rev().take_while(|&at| names[at] == names[at + period]).last().unwrap_or(from);
        let stretch = start..from + period + matches[period];
        if best.as_ref().is_none_or(|(_, longest)| stretch.len() > longest.len()) {
            best = Some((period, stretch));
        }
    }
    best.filter(|(_, stretch)| stretch.len() >= FEWEST_LAUNCHES)
}

/// For each place, how far the names from there repeat those from the start: the Z algorithm.
fn prefix_matches(names: &[u32]) -> Vec<usize> {
    let mut matches = vec![0; names.len()];
    let mut known = 0..0;
    for at in 1..names.len() {
        let mut length = if at < known.end { matches[at - known.start].min(known.end - at) } else { 0 };
        while names.get(at + length) == Some(&names[length]) {
            length += 1;
        }
        matches[at] = length;
        if at + length > known.end {
            known = at..at + length;
        }
    }
    matches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loop_is_found_between_other_launches() {
        let names = [vec![7, 8, 9], [1, 1, 2].repeat(20), vec![5, 6]].concat();
        assert_eq!(find_loop(&names), Some((3, 3..63)));
    }

    #[test]
    fn an_outer_loop_wins_over_its_inner_one() {
        let names = [vec![1; 30], vec![2]].concat().repeat(5);
        assert_eq!(find_loop(&names), Some((31, 0..155)));
    }

    #[test]
    fn launches_that_do_not_repeat_are_no_loop() {
        assert_eq!(find_loop(&(0..100).collect::<Vec<_>>()), None);
        assert_eq!(find_loop(&[]), None);
    }
}
