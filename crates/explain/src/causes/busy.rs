//! A GPU that is never idle: `same-stream` and `gpu-bound`.

use super::{Certainty, Finding, Idle, Loss, Words};
use crate::span::Span;
use crate::timeline::Timeline;
use crate::units::{count, percent, time};

/// Shorter kernels gain more from fewer launches than from overlap.
const LONG_KERNEL: f64 = 20.0;
/// Kernels with a longer gap between them were not queued together.
const BACK_TO_BACK: f64 = 10.0;
const GPU_BOUND: f64 = 0.85;

pub fn same_stream(timeline: &Timeline<'_>, idle: &Idle) -> Option<Finding> {
    // Long, small kernels that had the GPU to themselves.
    let kernels: Vec<_> = timeline.steady_kernels().collect();
    let mut lone = Vec::new();
    let mut busy_until = f64::MIN;
    for (index, &(at, work)) in kernels.iter().enumerate() {
        let next_start = kernels.get(index + 1).map_or(f64::MAX, |(_, next)| next.span.start);
        // Old traces round times to microseconds.
        let alone = busy_until <= work.span.start + 1.0 && work.span.end <= next_start + 1.0;
        if alone && work.span.length() >= LONG_KERNEL {
            lone.extend(timeline.small_share(work).map(|share| (at, work, share)));
        }
        busy_until = busy_until.max(work.span.end);
    }

    let mut loss = Loss::default();
    let (mut widest, mut running) = (0, 0.0);
    let runs = lone.chunk_by(|(_, a, _), (_, b, _)| {
        a.stream == b.stream
            && b.span.start - a.span.end < BACK_TO_BACK
            && timeline.launch(b).start < a.span.end
    });
    for run in runs.filter(|run| run.len() > 1) {
        let (mut in_line, mut longest, mut packed) = (0.0, 0.0, 0.0);
        for &(at, work, share) in run {
            let length = work.span.length();
            (in_line, longest, packed) = (in_line + length, length.max(longest), packed + length * share);
            widest = widest.max(work.shape()?.blocks);
            loss.mark(timeline, at);
        }
        running += in_line;
        loss.add(
            in_line - f64::max(longest, packed),
            Span::new(run[0].1.span.start, run[run.len() - 1].1.span.end),
        );
    }
    if !loss.matters(idle) {
        return None;
    }
    let words = Words {
        cause: "same-stream",
        certainty: Certainty::Likely,
        summary: "Small kernels follow each other in one stream, and most of the GPU is unused.".into(),
        evidence: format!(
            "{} of at most {} run one at a time for {}, on {} multiprocessors. If they are independent, overlap \
             would save up to {}.",
            count(loss.marks.works.len(), "kernel"),
            count(widest as usize, "block"),
            time(running),
            timeline.device.num_sms,
            time(loss.time),
        ),
        remedy: "By hand, give independent kernels a stream each, and the others more blocks.",
    };
    Some(loss.finding(timeline, words))
}

pub fn gpu_bound(timeline: &Timeline<'_>, idle: &Idle) -> Option<Finding> {
    let busy = timeline.kernels.within(timeline.steady_span);
    let share = busy / (idle.active + idle.host_work);
    let (kernels, running) =
        timeline.steady_kernels().fold((0, 0.0), |(n, sum), (_, w)| (n + 1, sum + w.span.length()));
    // Kernels that are over before the next can be launched only seem to keep the GPU busy.
    let outlast_a_launch = running > timeline.costs.plain_launch * kernels as f64;
    if !(outlast_a_launch && share >= GPU_BOUND) || timeline.steady_kernels().all(|(_, work)| work.in_graph) {
        return None;
    }
    let mut loss = Loss::default();
    loss.add(0.0, timeline.steady_span);
    timeline.steady_kernels().for_each(|(at, _)| loss.mark(timeline, at));
    let words = Words {
        cause: "gpu-bound",
        certainty: Certainty::Proven,
        summary: "The kernels keep the GPU busy: graphs will not help much.".into(),
        evidence: format!(
            "{} of {} on average run for {} of the time. With no gaps at all it would be {:.2}x as fast.",
            count(kernels, "kernel"),
            time(running / kernels as f64),
            percent(share),
            (1.0 / share).max(1.0),
        ),
        remedy: "To go faster, make the kernels faster. Nsight Compute shows what limits each.",
    };
    Some(loss.finding(timeline, words))
}
