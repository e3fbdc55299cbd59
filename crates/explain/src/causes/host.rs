//! Calls that block the host: `host-sync`, `implicit-sync` and `pageable-copy`.
//!
//! Each costs twice. The GPU runs out of work, and the next stream's work is launched too late to overlap.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::idle::{Blame, LARGE_COPY};
use super::{Certainty, Finding, Idle, Loss, Words};
use crate::timeline::Timeline;
use crate::trace::Kind;
use crate::units::{bytes, count, time};

const BLOCKING: [Blame; 3] = [Blame::HostSync, Blame::ImplicitSync, Blame::PageableCopy];

pub fn find(timeline: &Timeline<'_>, idle: &Idle) -> Vec<Finding> {
    let turns = turns(timeline, idle);
    BLOCKING.into_iter().filter_map(|blame| finding(timeline, idle, &turns, blame)).collect()
}

/// The kernels between two moments at which the host let the GPU run out of work.
struct Turn {
    kernels: Vec<usize>,
    /// Their stream, if they have only one and leave room for another's kernels.
    lone_stream: Option<u32>,
    running: f64,
    ended_by: Option<Blame>,
}

fn turns(timeline: &Timeline<'_>, idle: &Idle) -> Vec<Turn> {
    let blocked = idle.gaps.iter().filter(|gap| BLOCKING.contains(&gap.blame));
    let mut start = timeline.steady.start;
    let mut turns = Vec::new();
    for (end, ended_by) in blocked.map(|gap| (gap.next, Some(gap.blame))).chain([(timeline.steady.end, None)])
    {
        let kernels: Vec<usize> = (start..end).filter(|&at| timeline.works[at].is_kernel()).collect();
        start = end;
        let works = || kernels.iter().map(|&at| &timeline.works[at]);
        let Some(stream) = works().next().map(|work| work.stream) else { continue };
        let alone =
            works().all(|work| work.stream == stream && timeline.waves(work).is_some_and(|w| w <= 0.5));
        let running = works().map(|work| work.span.length()).sum();
        turns.push(Turn { lone_stream: alone.then_some(stream), running, ended_by, kernels });
    }
    turns
}

/// Adds what streams that took turns because of `blame` would have gained side by side.
/// Returns that time, and the number of streams.
fn add_lost_overlap(timeline: &Timeline<'_>, turns: &[Turn], blame: Blame, loss: &mut Loss) -> (f64, usize) {
    let pairs: Vec<_> = (turns.iter().zip(turns.iter().skip(1)))
        .filter(|(a, b)| {
            a.ended_by == Some(blame) && a.lone_stream.zip(b.lone_stream).is_some_and(|(a, b)| a != b)
        })
        .collect();
    // A single occurrence is a warm-up, or the change from one part of the program to the next.
    if pairs.len() < 2 {
        return (0.0, 0);
    }
    let streams =
        pairs.iter().flat_map(|(a, b)| [a.lone_stream, b.lone_stream]).collect::<HashSet<_>>().len();
    let shorter: f64 = pairs.iter().map(|(a, b)| a.running.min(b.running)).sum();
    let lost = shorter.min(turns.iter().map(|turn| turn.running).sum::<f64>() * (1.0 - 1.0 / streams as f64));
    loss.time += lost;
    pairs.iter().flat_map(|(_, late)| &late.kernels).for_each(|&at| loss.mark(timeline, at));
    (lost, streams)
}

/// Adds the large pageable copies that no kernel hid, and describes them.
fn add_pageable_copies(timeline: &Timeline<'_>, loss: &mut Loss) -> Option<String> {
    let (mut copies, mut moved, mut copying) = (0, 0.0, 0.0);
    for (at, work) in timeline.steady_works() {
        if let Kind::Copy { pageable: true, bytes: size @ LARGE_COPY.., .. } = work.kind {
            (copies, moved, copying) = (copies + 1, moved + size as f64, copying + work.span.length());
            loss.add(work.span.length() - timeline.kernels.within(work.span), work.span);
            loss.mark(timeline, at);
        }
    }
    let speed = moved / copying.max(1.0) / 1e3;
    (copies >= 2)
        .then(|| format!("{copies} copies move {} in {} ({speed:.1} GB/s). ", bytes(moved), time(copying)))
}

fn finding(timeline: &Timeline<'_>, idle: &Idle, turns: &[Turn], blame: Blame) -> Option<Finding> {
    let mut loss = idle.loss(|gap| gap.blame == blame);
    let (gaps, dry) = (loss.count(), loss.time);
    let mut evidence = String::new();
    if blame == Blame::PageableCopy {
        evidence = add_pageable_copies(timeline, &mut loss)?;
    }
    let shown = loss.time;
    let (overlap, streams) = add_lost_overlap(timeline, turns, blame, &mut loss);
    if (gaps < 3 && streams == 0) || !loss.matters(idle) {
        return None;
    }

    let mut callers = BTreeMap::new();
    for &call in &loss.marks.calls {
        *callers.entry(timeline.trace.name(timeline.trace.calls[call].name)).or_insert(0) += 1;
    }
    let mut callers: Vec<_> = callers.into_iter().collect();
    callers.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
    let callers = callers.iter().take(2).map(|(name, _)| *name).collect::<Vec<_>>().join(" and ");
    evidence +=
        &format!("The GPU runs dry {} around {callers}, for {} in all.", count(gaps, "time"), time(dry));
    if streams > 0 {
        evidence += &format!(
            " {streams} streams take turns: if their kernels are independent, overlap would save {} more.",
            time(overlap)
        );
    }
    let (cause, summary, remedy) = match blame {
        Blame::PageableCopy => (
            "pageable-copy",
            "Copies of pageable memory are slow, and hold up the host even when called Async.",
            "Pin the host memory (cudaMallocHost, cudaHostRegister, or pin_memory in PyTorch) and copy with \
             cudaMemcpyAsync.",
        ),
        Blame::ImplicitSync => (
            "implicit-sync",
            "Allocating or freeing memory between launches holds up the host. Freeing waits for the whole GPU.",
            "Allocate once, outside the loop, or use cudaMallocAsync and cudaFreeAsync.",
        ),
        _ => (
            "host-sync",
            "The host waits for the GPU before it launches more.",
            "By hand, queue more work before each wait, and order streams with events.",
        ),
    };
    let certainty = if overlap > shown { Certainty::Likely } else { Certainty::Proven };
    Some(loss.finding(timeline, Words { cause, certainty, summary: summary.into(), evidence, remedy }))
}
