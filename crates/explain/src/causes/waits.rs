//! Work that was launched, and first in its stream, and still did not start:
//! `lazy-loading`, `default-stream`, `gpu-full` and `copy-engine`.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::{Certainty, Finding, Idle, Loss, Words};
use crate::span::{Cover, Span};
use crate::timeline::Timeline;
use crate::trace::{Kind, Role, Route, StreamKind, Work};
use crate::units::{bytes, count, percent, time};

/// A shorter wait is the ordinary delay of a launch.
const NOTICEABLE: f64 = 10.0;
/// How many neighbours in time are searched for what a work waited for.
const NEIGHBOURS: usize = 16;

/// The work `at` was held up during `span` by the work `behind`, of another stream.
struct Wait {
    at: usize,
    behind: usize,
    span: Span,
}

/// The orders between streams that the program may have asked for.
struct Orders<'a> {
    timeline: &'a Timeline<'a>,
    /// When some stream was told to wait for an event, in order. A trace does not say which.
    event_waits: Vec<f64>,
}

impl<'a> Orders<'a> {
    fn of(timeline: &'a Timeline<'a>) -> Self {
        let calls = timeline.calls().iter();
        let mut event_waits: Vec<_> =
            calls.filter(|call| call.role == Role::WaitEvent).map(|call| call.span.start).collect();
        event_waits.sort_by(f64::total_cmp);
        Self { timeline, event_waits }
    }

    /// Whether `work`, which follows `previous` in its stream, may have been told to wait for `other`.
    fn explains(&self, work: &Work, previous: Option<&Work>, other: &Work) -> bool {
        let timeline = self.timeline;
        let event_waits_before =
            |work: &Work| self.event_waits.partition_point(|at| *at <= timeline.launch(work).start);
        // A graph's branches are shown in streams of their own.
        let home = |work: &Work| {
            timeline
                .call(work)
                .and_then(|call| call.work)
                .map_or(work.stream, |first| timeline.trace.works[first].stream)
        };
        let overlaps = other.span.end > work.span.start + NOTICEABLE;
        !overlaps
            && (event_waits_before(work) > previous.map_or(0, event_waits_before)
                || home(work) == home(other)
                || (work.graph != 0 && work.graph == other.graph))
    }
}

pub fn find(timeline: &Timeline<'_>, idle: &Idle) -> Vec<Finding> {
    let works = timeline.works;
    let mut by_end: Vec<usize> = (0..works.len()).collect();
    by_end.sort_by(|&a, &b| works[a].span.end.total_cmp(&works[b].span.end));
    let is_full = |work: &Work| timeline.waves(work).is_some_and(|waves| waves >= 1.0);
    let stream_kind = |work: &Work| timeline.trace.streams.get(&(work.process, work.stream)).copied();
    let [mut lazy, mut default, mut full, mut copies] = [const { Vec::new() }; 4];

    let orders = Orders::of(timeline);
    let mut latest = HashMap::new();
    for (at, work) in works.iter().enumerate() {
        let previous = latest.insert(work.stream, work);
        let free = previous.map_or(f64::MIN, |previous| previous.span.end);
        let launch = timeline.launch(work);
        // A later launch of the kernel, on another stream, may be the first to start.
        let is_overtaker = |other: usize| {
            timeline.first_use[other]
                && works[other].name == work.name
                && timeline.launch(&works[other]).start > launch.start
        };
        let loaded = timeline.loads.within(launch) > 0.0
            && (timeline.first_use[at] || (0..at).rev().take(NEIGHBOURS).any(is_overtaker));
        // Loading may block the call itself.
        let span = Span::new(free.max(if loaded { launch.start } else { launch.end }), work.span.start);
        if span.length() < NOTICEABLE || !(loaded || timeline.steady.contains(&at)) {
            continue;
        }
        let in_the_way =
            |other: usize| works[other].stream != work.stream && works[other].span.overlap(span) > 0.0;
        let started = || (0..at).rev().take(NEIGHBOURS).filter(|&other| in_the_way(other));
        let ended = &by_end[..by_end.partition_point(|&other| works[other].span.end <= span.end)];
        let ended = || ended.iter().copied().rev().take(NEIGHBOURS).filter(|&other| in_the_way(other));
        let is_released_too = |other: usize| works[other].span.start + NOTICEABLE > span.end;
        let wait = |behind| Wait { at, behind, span };

        let unasked = |other: &usize| !orders.explains(work, previous, &works[*other]);
        let last = ended().next().filter(unasked);
        let kinds = last.and_then(|last| stream_kind(work).zip(stream_kind(&works[last])));
        if let (Some(last), Some((own, other))) = (last, kinds)
            && own != other
        {
            default.extend((!is_full(work) || !is_full(&works[last])).then(|| wait(last)));
        } else if let Kind::Copy {
            route: route @ (Route::Upload | Route::Download), pageable: false, ..
        } = work.kind
        {
            let same_engine =
                |other: &usize| matches!(works[*other].kind, Kind::Copy { route: r, .. } if r == route);
            let just_ended = |other: &usize| works[*other].span.end + 2.0 * NOTICEABLE > span.end;
            copies.extend(ended().find(same_engine).filter(just_ended).filter(unasked).map(wait));
        } else if work.is_kernel() {
            if let Some(filler) = started().find(|&other| is_full(&works[other])) {
                // Only while it ran can it have been in the way.
                let span = span.inside(works[filler].span);
                full.extend(Some(filler).filter(unasked).map(|behind| Wait { at, behind, span }));
            } else if loaded
                && started().all(|other| {
                    !works[other].is_kernel() || works[other].span.end <= span.end || is_released_too(other)
                })
            {
                lazy.extend(ended().find(|&other| works[other].is_kernel()).filter(unasked).map(wait));
            }
        }
    }

    let found = [
        lazy_loading(timeline, &lazy),
        default_stream(timeline, &default),
        gpu_full(timeline, &full),
        copy_engine(timeline, copies),
    ];
    let worth = found.into_iter().flatten().filter(|(loss, _)| loss.matters(idle));
    worth.map(|(loss, words)| loss.finding(timeline, words)).collect()
}

/// A loss of `time`, marked at the waits and at the works that waited.
fn marked(timeline: &Timeline<'_>, waits: &[Wait], time: f64) -> Loss {
    let mut loss = Loss { time, ..Loss::default() };
    for wait in waits {
        loss.marks.spans.push(wait.span);
        loss.mark(timeline, wait.at);
    }
    loss
}

/// How much of a work could have run during its wait.
fn could_have_run(timeline: &Timeline<'_>, wait: &Wait) -> f64 {
    timeline.works[wait.at].span.length().min(wait.span.length())
}

fn streams(timeline: &Timeline<'_>, waits: &[Wait]) -> usize {
    let streams = waits.iter().flat_map(|wait| [wait.at, wait.behind]).map(|at| timeline.works[at].stream);
    streams.collect::<HashSet<_>>().len()
}

fn waiting(waits: &[Wait]) -> Cover {
    waits.iter().map(|wait| wait.span).collect()
}

fn lazy_loading(timeline: &Timeline<'_>, waits: &[Wait]) -> Option<(Loss, Words)> {
    let lost = |wait: &Wait| could_have_run(timeline, wait);
    let worst = waits.iter().max_by(|a, b| lost(a).total_cmp(&lost(b)))?;
    let (late, running) = (&timeline.works[worst.at], &timeline.works[worst.behind]);
    let mut evidence = format!(
        "Its first launch, in stream {}, waited {}, and started {} after {} ended in stream {}.",
        late.stream,
        time(worst.span.length()),
        time(late.span.start - running.span.end),
        timeline.name(running),
        running.stream,
    );
    if waits.len() > 1 {
        evidence += &format!(" The same befell {}.", count(waits.len() - 1, "more kernel"));
    }
    let words = Words {
        cause: "lazy-loading",
        certainty: Certainty::Proven,
        summary: format!(
            "{} was loaded on first use, which waits for the running kernels.",
            timeline.name(late)
        ),
        evidence,
        remedy: super::loading::REMEDY,
    };
    let mut loss = marked(timeline, waits, waits.iter().map(lost).sum::<f64>().min(waiting(waits).total()));
    loss.marks.calls.extend(waits.iter().filter_map(|wait| timeline.works[wait.at].call));
    Some((loss, words))
}

fn default_stream(timeline: &Timeline<'_>, waits: &[Wait]) -> Option<(Loss, Words)> {
    let is_legacy = |work: &&Work| {
        timeline.trace.streams.get(&(work.process, work.stream)) == Some(&StreamKind::LegacyDefault)
    };
    let first = waits.first()?;
    let culprit = [first.at, first.behind].map(|at| &timeline.works[at]).into_iter().find(is_legacy)?;
    let others = streams(timeline, waits) - 1;
    let at_best = timeline.steady_span.length() * (1.0 - 1.0 / others.max(2) as f64);
    let lost = waits.iter().map(|wait| could_have_run(timeline, wait)).sum::<f64>().min(at_best);
    let words = Words {
        cause: "default-stream",
        certainty: Certainty::Likely,
        summary: "Work in the legacy default stream waits for every blocking stream, and they for it.".into(),
        evidence: format!(
            "{} waited across the default stream, which runs {}, and {}. If they are independent, \
             overlap would save {}.",
            count(waits.len(), "launch"),
            timeline.name(culprit),
            count(others, "blocking stream"),
            time(lost),
        ),
        remedy: "By hand, give that work a stream of its own, create streams with cudaStreamNonBlocking, or compile with \
                 --default-stream per-thread.",
    };
    Some((marked(timeline, waits, lost), words))
}

fn gpu_full(timeline: &Timeline<'_>, waits: &[Wait]) -> Option<(Loss, Words)> {
    let mut by_kernel = BTreeMap::new();
    for wait in waits {
        // The first, since a kernel that began in another's last wave seems longer than it is.
        by_kernel.entry(timeline.works[wait.behind].name).or_insert((wait, 0.0)).1 += wait.span.length();
    }
    let (first, _) = *by_kernel.values().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let filler = &timeline.works[first.behind];
    let (shape, waves) = (filler.shape()?, timeline.waves(filler)?);
    let occupancy = timeline.occupancy(shape)?;
    let overlap = filler.span.overlap(timeline.works[first.at].span);
    let lost = waiting(waits).total();
    let mut evidence = format!(
        "It has {} blocks of {} threads. Each of {} multiprocessors holds {} ({} occupancy, limited by {}), \
         which makes {waves:.2} waves. {} of other streams waited, for {} in all.",
        shape.blocks,
        shape.threads,
        timeline.device.num_sms,
        occupancy.blocks_per_multiprocessor,
        percent(occupancy.fraction),
        occupancy.limiter,
        count(waits.len(), "kernel"),
        time(lost),
    );
    if by_kernel.len() > 1 {
        evidence += &format!(
            " That includes the waits for {} that also fill it.",
            count(by_kernel.len() - 1, "more kernel")
        );
    }
    if overlap > 0.0 {
        let wave = filler.span.length() / waves.ceil();
        let place = if overlap < 1.5 * wave { "only the last wave" } else { "only the last waves" };
        evidence +=
            &format!(" The next overlaps {place}: {} of {}.", time(overlap), time(filler.span.length()));
    }
    let words = Words {
        cause: "gpu-full",
        // A kernel that starts before the other ends was waiting for room, and for nothing else.
        certainty: if overlap > 0.0 { Certainty::Proven } else { Certainty::Likely },
        summary: format!("{} fills the GPU, so other streams' kernels have no room.", timeline.name(filler)),
        evidence,
        remedy: "Make the kernel faster. For a \
                 kernel that must not wait, use a stream of higher priority, or smaller grids.",
    };
    Some((marked(timeline, waits, lost), words))
}

fn copy_engine(timeline: &Timeline<'_>, mut waits: Vec<Wait>) -> Option<(Loss, Words)> {
    let last_kernel: HashMap<u32, usize> =
        timeline.steady_kernels().map(|(at, work)| (work.stream, at)).collect();
    waits.retain(|wait| {
        last_kernel.get(&timeline.works[wait.at].stream).is_some_and(|&kernel| kernel > wait.at)
    });
    let Kind::Copy { route, .. } = timeline.works[waits.first()?.at].kind else { return None };
    let unhidden: Vec<_> =
        waiting(&waits).spans.iter().flat_map(|span| timeline.kernels.outside(*span)).collect();
    let lost = unhidden.iter().map(|span| span.length()).sum();
    let (mut copies, mut moved, mut copying) = (0, 0.0, 0.0);
    for (_, work) in timeline.steady_works() {
        if let Kind::Copy { route: own, bytes, .. } = work.kind
            && own == route
        {
            (copies, moved, copying) = (copies + 1, moved + bytes as f64, copying + work.span.length());
        }
    }
    let words = Words {
        cause: "copy-engine",
        certainty: Certainty::Proven,
        summary: "Copies in one direction run one at a time, and the kernels wait for their data.".into(),
        evidence: format!(
            "{} of {} streams move {} in {} ({:.1} GB/s), while kernels run for {}. For {} a copy was queued \
             behind another and no kernel ran.",
            count(copies, if route == Route::Upload { "upload" } else { "download" }),
            streams(timeline, &waits),
            bytes(moved),
            time(copying),
            moved / f64::max(copying, 1.0) / 1e3,
            time(timeline.kernels.within(timeline.steady_span)),
            time(lost),
        ),
        remedy: "Copy less, keep data on the GPU, or do more work \
                 for each byte.",
    };
    let mut loss = marked(timeline, &waits, lost);
    loss.marks.spans = unhidden;
    Some((loss, words))
}
