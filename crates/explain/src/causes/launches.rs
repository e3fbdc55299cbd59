//! The cost of launching itself: `launch-bound`, `graph-too-small` and `graph-rebuilt`.

use foldhash::{HashMap, HashMapExt};

use super::idle::Blame;
use super::{Certainty, Finding, Idle, Loss, Words};
use crate::span::Span;
use crate::timeline::Timeline;
use crate::units::{count, percent, time};

/// Every stream has small gaps, so `launch-bound` has a higher threshold than the other findings.
const LAUNCH_BOUND: f64 = 0.15;
/// A few launches are no loop.
const FEWEST: usize = 15;
/// A graph that runs for this many times the cost of a replay hides that cost.
const LARGE_GRAPH: f64 = 12.0;

pub fn launch_bound(timeline: &Timeline<'_>, idle: &Idle) -> Option<Finding> {
    let loss = idle.loss(|gap| gap.blame == Blame::Launch);
    let kernels = timeline.steady_kernels().filter(|(_, work)| !work.in_graph);
    let (launches, running) = kernels.fold((0, 0.0), |(n, sum), (_, work)| (n + 1, sum + work.span.length()));
    if loss.count() < FEWEST || launches == 0 || loss.time < LAUNCH_BOUND * idle.active {
        return None;
    }
    let words = Words {
        cause: "launch-bound",
        certainty: Certainty::Proven,
        summary: format!(
            "The GPU waits for the next launch {} of the time.",
            percent(loss.time / idle.active)
        ),
        evidence: format!(
            "{} run for {} on average. Without the tracer's overhead, {} between them would average {}.",
            count(launches, "kernel"),
            time(running / launches as f64),
            count(loss.count(), "gap"),
            time(loss.time / loss.count() as f64),
        ),
        remedy: "By hand, record several passes of the loop as one CUDA graph, or fuse kernels.",
    };
    Some(loss.finding(timeline, words))
}

pub fn graph_too_small(timeline: &Timeline<'_>, idle: &Idle) -> Option<Finding> {
    // For each replay's call, its nodes and when they ran.
    let mut replays = HashMap::new();
    for (_, work) in timeline.steady_works().filter(|(_, work)| work.in_graph) {
        let (nodes, span): &mut (usize, Span) = replays.entry(work.call).or_insert((0, work.span));
        (*nodes, span.end) = (*nodes + 1, span.end.max(work.span.end));
    }
    replays.retain(|_, (_, span)| span.length() < LARGE_GRAPH * timeline.costs.replay_launch);
    let loss = idle.loss(|gap| gap.blame == Blame::Replay && replays.contains_key(&Some(gap.call)));
    if loss.count() < FEWEST || loss.time < LAUNCH_BOUND * idle.active {
        return None;
    }
    let (nodes, running) =
        replays.values().fold((0, 0.0), |(n, sum), (nodes, span)| (n + nodes, sum + span.length()));
    let words = Words {
        cause: "graph-too-small",
        certainty: Certainty::Proven,
        summary: "The graph holds too little work to hide the cost of launching it.".into(),
        evidence: format!(
            "{} run {} for {} on average, and the GPU then waits {} for the next.",
            count(replays.len(), "replay"),
            count(nodes / replays.len(), "node"),
            time(running / replays.len() as f64),
            time(loss.time / loss.count() as f64),
        ),
        remedy: "By hand, put several passes of the loop into the graph: 50 to 100 nodes are usually enough.",
    };
    Some(loss.finding(timeline, words))
}

pub fn graph_rebuilt(timeline: &Timeline<'_>, idle: &Idle) -> Option<Finding> {
    // A graph's first launch is slow with or without the tracer, and on a fast host the whole gap lies in that launch,
    // where it passes for overhead. Yet without the instantiation the launch would have come that much sooner.
    let is_certain = idle.loss(|gap| gap.blame == Blame::Rebuild).matters(idle);
    let mut loss = Loss::default();
    for gap in idle.gaps.iter().filter(|gap| gap.blame == Blame::Rebuild) {
        let instantiation = timeline.trace.calls[gap.call].span.length();
        let lost = if is_certain { gap.lost } else { gap.lost.max(instantiation.min(gap.span.length())) };
        loss.add(lost, gap.span.tail(lost));
        loss.marks.calls.push(gap.call);
    }
    if loss.count() < 3 || !loss.matters(idle) {
        return None;
    }
    let instantiating: f64 =
        loss.marks.calls.iter().map(|&call| timeline.trace.calls[call].span.length()).sum();
    let words = Words {
        cause: "graph-rebuilt",
        certainty: if is_certain { Certainty::Proven } else { Certainty::Likely },
        summary: "Graphs are built again and again while the GPU waits.".into(),
        evidence: format!(
            "{} after start-up take {} each, and leave the GPU idle for {} each, recording included.",
            count(loss.count(), "instantiation"),
            time(instantiating / loss.count() as f64),
            time(loss.time / loss.count() as f64),
        ),
        remedy: "By hand, instantiate once and replay. If arguments change, use cudaGraphExecUpdate or a node's setter, \
                 or keep them in device memory.",
    };
    Some(loss.finding(timeline, words))
}
