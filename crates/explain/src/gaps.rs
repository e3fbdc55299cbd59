//! The longest moments in which the GPU was idle, and what the host did in each.

use graphlaunch_names::short;
use serde::Serialize;

use crate::ranges::Range;
use crate::span::Span;
use crate::timeline::Timeline;
use crate::trace::Call;
use crate::units::{seconds, time};

const LISTED: usize = 10;
/// A shorter gap is the ordinary cost of a launch or a wait.
const SHORTEST: f64 = 50.0;

#[derive(Debug, Serialize)]
pub struct IdleGap<'a> {
    /// From the start of the steady state.
    pub start_seconds: f64,
    pub seconds: f64,
    /// The ranges that the host was in for most of it, the outermost first.
    pub ranges: Vec<&'a str>,
    pub host: String,
    #[serde(skip)]
    pub span: Span,
}

/// The longest first.
pub fn longest<'a>(timeline: &Timeline<'a>) -> Vec<IdleGap<'a>> {
    let (mut gaps, mut busy_until) = (Vec::new(), timeline.steady_span.start);
    for (at, work) in timeline.steady_works() {
        gaps.extend(
            Some((Span::new(busy_until, work.span.start), at)).filter(|(span, _)| span.length() >= SHORTEST),
        );
        busy_until = busy_until.max(work.span.end);
    }
    gaps.sort_by(|(a, _), (b, _)| b.length().total_cmp(&a.length()));
    gaps.into_iter().take(LISTED).map(|(span, next)| describe(timeline, span, next)).collect()
}

fn describe<'a>(timeline: &Timeline<'a>, span: Span, next: usize) -> IdleGap<'a> {
    let (trace, work) = (timeline.trace, &timeline.works[next]);
    let launch = timeline.call(work);
    let mut gap = IdleGap {
        start_seconds: seconds(span.start - timeline.steady_span.start),
        seconds: seconds(span.length()),
        ranges: Vec::new(),
        host: String::new(),
        span,
    };
    let Some(launch) = launch else {
        gap.host = format!("before {}, whose launch is not in the trace", timeline.name(work));
        return gap;
    };
    if launch.span.end < span.start {
        gap.host = format!("not the host's doing: {} was queued already", timeline.name(work));
        return gap;
    }

    // The thread that ended the gap may have been waiting for another, as autograd's does.
    let mut threads: Vec<u32> =
        timeline.calls().iter().filter(|call| call.work.is_some()).map(|call| call.thread).collect();
    threads.dedup();
    let covering = |thread: u32| -> Vec<&Range> {
        let around = trace.ranges.around(timeline.process, thread, (span.start + span.end) / 2.0);
        around.filter(|range| range.span.overlap(span) >= span.length() / 2.0).collect()
    };
    let ranges = [launch.thread].into_iter().chain(threads).map(covering).find(|ranges| !ranges.is_empty());
    gap.ranges = ranges.into_iter().flatten().rev().map(|range| trace.name(range.name)).collect();
    gap.ranges.dedup();

    let longest = (timeline.calls().iter().filter(|call| call.thread == launch.thread))
        .max_by(|a, b| a.span.overlap(span).total_cmp(&b.span.overlap(span)))
        .filter(|call| call.span.overlap(span) >= span.length() / 3.0);
    gap.host = in_words(timeline, &gap, longest, launch);
    gap
}

fn in_words(timeline: &Timeline<'_>, gap: &IdleGap<'_>, longest: Option<&Call>, launch: &Call) -> String {
    let mut words = match longest {
        Some(call) => format!("{} in {}", time(call.span.overlap(gap.span)), timeline.trace.name(call.name)),
        None => "the host's own code".into(),
    };
    if timeline.loads.within(gap.span) >= gap.span.length() / 3.0 {
        words += ", loading a kernel";
    } else if timeline.profiler_stalls.within(gap.span) >= gap.span.length() / 3.0 {
        words += ", held up by the profiler";
    }
    let innermost =
        gap.ranges.iter().rev().take(2).rev().map(|name| format!("`{}`", short(name))).collect::<Vec<_>>();
    if !innermost.is_empty() {
        words += &format!(", inside {}", innermost.join(" > "));
    }
    let ending = timeline.trace.ranges.around(launch.process, launch.thread, launch.span.start);
    let operator =
        ending.filter(|range| range.is_operator).last().map(|range| timeline.trace.name(range.name));
    match operator.filter(|name| !gap.ranges.contains(name)) {
        Some(name) => format!("{words}, before `{}`", short(name)),
        None => words,
    }
}
