//! `lazy-loading` as other threads feel it. A load waits for the running kernels, and holds the driver's lock meanwhile.

use super::{Certainty, Finding, Idle, LONGEST_LAUNCH, Loss, Words};
use crate::span::{Cover, Span};
use crate::timeline::Timeline;
use crate::trace::{Call, Work};
use crate::units::{count, time};

pub const REMEDY: &str =
    "Launch each kernel and template instance once beforehand, or set CUDA_MODULE_LOADING=EAGER.";

/// A first launch that waited for a running kernel, and the calls of other threads that waited for it.
struct Stall<'a> {
    late: &'a Work,
    running: &'a Work,
    calls: Vec<(usize, Span)>,
}

pub fn stalled_threads(timeline: &Timeline<'_>, idle: &Idle) -> Option<Finding> {
    let is_recorded = !timeline.trace.loads.is_empty();
    let slow_calls: Vec<_> = (timeline.first_call()..)
        .zip(timeline.calls())
        .filter(|(_, call)| call.span.length() > LONGEST_LAUNCH)
        .collect();
    let first_launches = timeline.works.iter().zip(&timeline.first_use).filter(|(_, is_first)| **is_first);
    let stalls: Vec<_> = (first_launches.filter_map(|(work, _)| Some((work, timeline.call(work)?))))
        .filter(|(_, call)| {
            call.span.length() > LONGEST_LAUNCH && (!is_recorded || timeline.loads.within(call.span) > 0.0)
        })
        .filter_map(|(work, call)| stall(timeline, work, call, &slow_calls))
        .collect();

    let stalled: Cover = stalls.iter().flat_map(|stall| &stall.calls).map(|(_, span)| *span).collect();
    let mut loss = Loss::default();
    stalled.spans.iter().for_each(|span| loss.add(span.length(), *span));
    loss.marks.calls.extend(stalls.iter().flat_map(|stall| &stall.calls).map(|(call, _)| call));
    let worst = stalls
        .iter()
        .max_by(|a, b| timeline.launch(a.late).length().total_cmp(&timeline.launch(b.late).length()))?;
    let words = Words {
        cause: "lazy-loading",
        certainty: if is_recorded { Certainty::Proven } else { Certainty::Likely },
        summary: format!(
            "{} was loaded on first use, which stopped other threads too.",
            timeline.name(worst.late)
        ),
        evidence: format!(
            "Its first launch took {}, and returned only once {} had ended. Meanwhile {} of other threads stood still, for {}.",
            time(timeline.launch(worst.late).length()),
            timeline.name(worst.running),
            count(loss.marks.calls.len(), "call"),
            time(loss.time),
        ),
        remedy: REMEDY,
    };
    loss.matters(idle).then(|| loss.finding(timeline, words))
}

fn stall<'a>(
    timeline: &Timeline<'a>,
    late: &'a Work,
    loading: &Call,
    slow_calls: &[(usize, &Call)],
) -> Option<Stall<'a>> {
    let earlier =
        &timeline.works[..timeline.works.partition_point(|work| work.span.start < loading.span.start)];
    let running = (earlier.iter().filter(|work| work.is_kernel() && work.span.end <= loading.span.end))
        .max_by(|a, b| a.span.end.total_cmp(&b.span.end))
        .filter(|work| work.span.overlap(loading.span) > loading.span.length() / 2.0)?;
    // The thread that launched the running kernel may have meant to wait for it.
    let launcher = timeline.call(running).map(|call| call.thread);
    let has_own_reason =
        |call: &Call| Some(call.thread) == launcher && super::blame(timeline, call).is_some();
    let calls: Vec<_> = (slow_calls.iter())
        .filter(|(_, call)| call.thread != loading.thread && !has_own_reason(call))
        .filter(|(_, call)| call.span.start < running.span.end && call.span.end >= running.span.end)
        .filter(|(_, call)| call.span.start + LONGEST_LAUNCH > loading.span.start)
        .map(|(at, call)| (*at, call.span.inside(loading.span)))
        .collect();
    (!calls.is_empty()).then_some(Stall { late, running, calls })
}
