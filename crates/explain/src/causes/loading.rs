//! `lazy-loading` as other threads feel it. A load waits for the running kernels, and so does all that is launched after
//! it: in the call, if the load holds the driver's lock, or else on the GPU.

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
        .filter(|(_, call)| match is_recorded {
            true => timeline.loads.within(call.span) > 0.0,
            false => call.span.length() > LONGEST_LAUNCH,
        })
        .filter_map(|(work, call)| {
            // A call may be slow for its own reasons, and still return long before the running kernel ends.
            [true, false]
                .into_iter()
                .find_map(|is_blocked| stall(timeline, work, call, is_blocked, &slow_calls))
        })
        .collect();

    let stalled: Cover = stalls.iter().flat_map(|stall| &stall.calls).map(|(_, span)| *span).collect();
    let mut loss = Loss::default();
    stalled.spans.iter().for_each(|span| loss.add(span.length(), *span));
    loss.marks.calls.extend(stalls.iter().flat_map(|stall| &stall.calls).map(|(call, _)| call));
    let waited = |stall: &Stall<'_>| stall.late.span.start - timeline.launch(stall.late).start;
    let worst = stalls.iter().max_by(|a, b| waited(a).total_cmp(&waited(b)))?;
    let words = Words {
        cause: "lazy-loading",
        certainty: if is_recorded { Certainty::Proven } else { Certainty::Likely },
        summary: format!(
            "{} was loaded on first use, which stopped other threads too.",
            timeline.name(worst.late)
        ),
        evidence: format!(
            "Its first launch waited {}, until {} had ended. Meanwhile {} of other threads stood still, for {}.",
            time(waited(worst)),
            timeline.name(worst.running),
            count(loss.marks.calls.len(), "call"),
            time(loss.time),
        ),
        remedy: REMEDY,
    };
    loss.matters(idle).then(|| loss.finding(timeline, words))
}

/// With `is_blocked` the load waits inside its call, and otherwise on the GPU.
fn stall<'a>(
    timeline: &Timeline<'a>,
    late: &'a Work,
    loading: &Call,
    is_blocked: bool,
    slow_calls: &[(usize, &Call)],
) -> Option<Stall<'a>> {
    let held = if is_blocked { loading.span } else { Span::new(loading.span.start, late.span.start) };
    (held.length() > LONGEST_LAUNCH).then_some(())?;
    let (earlier, later) =
        timeline.works.split_at(timeline.works.partition_point(|work| work.span.start < held.start));
    let running = (earlier.iter().filter(|work| work.is_kernel() && work.span.end <= held.end))
        .max_by(|a, b| a.span.end.total_cmp(&b.span.end))
        .filter(|work| work.span.overlap(held) > held.length() / 2.0)?;
    // Behind a quick call, only work that the order of streams does not hold back shows that the load did.
    let is_free = |work: &Work| work.stream != running.stream;
    let has_held_work = |thread: u32| {
        let released = later.iter().skip_while(|work| work.span.start < running.span.end);
        let mut released = released.take_while(|work| work.span.start < running.span.end + LONGEST_LAUNCH);
        is_free(late)
            && released.any(|work| {
                is_free(work)
                    && timeline.call(work).is_some_and(|call| {
                        call.thread == thread && call.span.start < running.span.end - LONGEST_LAUNCH
                    })
            })
    };
    // The thread that launched the running kernel may have meant to wait for it.
    let launcher = timeline.call(running).map(|call| call.thread);
    let has_own_reason =
        |call: &Call| Some(call.thread) == launcher && super::blame(timeline, call).is_some();
    let calls: Vec<_> = (slow_calls.iter())
        .filter(|(_, call)| call.thread != loading.thread && !has_own_reason(call))
        .filter(|(_, call)| call.span.start < running.span.end && call.span.end >= running.span.end)
        .filter(|(_, call)| call.span.start + LONGEST_LAUNCH > loading.span.start)
        .filter(|(_, call)| is_blocked || has_held_work(call.thread))
        .map(|(at, call)| (*at, call.span.inside(held)))
        .collect();
    (!calls.is_empty()).then_some(Stall { late, running, calls })
}
