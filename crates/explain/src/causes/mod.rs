//! The causes of lost time. Each module finds the evidence for a few, and writes their findings.

mod busy;
mod host;
mod idle;
mod launches;
mod loading;
mod waits;

use std::collections::BTreeMap;

use graphlaunch_names::short;
use serde::Serialize;

pub use self::idle::{Blame, Idle, LONGEST_LAUNCH, blame};
use crate::remedies;
use crate::span::{Cover, Span};
use crate::timeline::Timeline;
use crate::units::seconds;

/// A cause that costs less of the steady state is not worth a finding.
const WORTH_TELLING: f64 = 0.10;

/// One cause, with its evidence.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub cause: &'static str,
    pub certainty: Certainty,
    pub lost_seconds: f64,
    pub process: u32,
    pub device: u32,
    pub summary: String,
    pub evidence: String,
    pub remedy: String,
    #[serde(skip)]
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    /// The trace shows both the loss and its cause.
    Proven,
    /// It rests on something that the trace cannot show, such as that two kernels are independent.
    Likely,
}

/// Where a finding shows in the trace.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub spans: Vec<Span>,
    /// Indices into the trace's works.
    pub works: Vec<usize>,
    /// Indices into the trace's calls.
    pub calls: Vec<usize>,
}

impl Marks {
    pub fn shaded(&self) -> Cover {
        self.spans.iter().copied().collect()
    }
}

/// The time lost to one cause so far.
#[derive(Clone, Debug, Default)]
pub struct Loss {
    pub time: f64,
    pub marks: Marks,
}

impl Loss {
    fn add(&mut self, time: f64, span: Span) {
        self.time += time;
        self.marks.spans.push(span);
    }

    fn mark(&mut self, timeline: &Timeline<'_>, work: usize) {
        self.marks.works.push(timeline.offset + work);
    }

    fn count(&self) -> usize {
        self.marks.spans.len()
    }

    fn matters(&self, idle: &Idle) -> bool {
        self.time > 0.0 && self.time >= WORTH_TELLING * idle.active
    }

    fn finding(self, timeline: &Timeline<'_>, words: Words) -> Finding {
        let Words { cause, mut certainty, summary, mut evidence, remedy } = words;
        evidence += &place_of(timeline, &self.marks.calls).unwrap_or_default();
        if timeline.trace.truncated {
            certainty = Certainty::Likely;
            evidence += " The trace is truncated, so missing events may mislead.";
        }
        let remedy = remedies::with_graphlaunch(timeline, cause, remedy);
        let (process, device) = (timeline.process, timeline.device.id);
        let lost_seconds = seconds(self.time);
        Finding {
            cause,
            certainty,
            lost_seconds,
            process,
            device,
            summary,
            evidence,
            remedy,
            marks: self.marks,
        }
    }
}

/// What a finding says.
struct Words {
    cause: &'static str,
    certainty: Certainty,
    summary: String,
    evidence: String,
    /// What can be done in CUDA itself.
    remedy: &'static str,
}

/// The sentence that gives the user's name for where most of `calls` were made, if there is one.
fn place_of(timeline: &Timeline<'_>, calls: &[usize]) -> Option<String> {
    let trace = timeline.trace;
    // For annotations and for operators: how many of the calls have this as the innermost or the outermost one.
    let mut tallies = [BTreeMap::new(), BTreeMap::new()];
    for call in calls.iter().map(|&call| &trace.calls[call]) {
        let around = || trace.ranges.around(call.process, call.thread, call.span.start);
        let chosen =
            [around().find(|range| !range.is_operator), around().filter(|range| range.is_operator).last()];
        for (tally, range) in tallies.iter_mut().zip(chosen) {
            range.inspect(|range| *tally.entry(range.name).or_insert(0) += 1);
        }
    }
    let commonest = tallies.iter().filter_map(|tally| tally.iter().max_by_key(|(_, times)| **times));
    let names: Vec<_> = commonest
        .filter(|(_, times)| 2 * **times > calls.len())
        .map(|(name, _)| format!("`{}`", short(trace.name(*name))))
        .collect();
    let subject = if calls.len() == 1 { "The call is" } else { "Most of the calls are" };
    (!names.is_empty()).then(|| format!(" {subject} inside {}.", names.join(" and ")))
}

/// The findings of a timeline, in no order.
pub fn find(timeline: &Timeline<'_>, idle: &Idle) -> Vec<Finding> {
    let mut findings = host::find(timeline, idle);
    findings.extend(waits::find(timeline, idle));
    if findings.iter().all(|finding| finding.cause != "lazy-loading") {
        findings.extend(loading::stalled_threads(timeline, idle));
    }
    findings.extend(launches::launch_bound(timeline, idle));
    findings.extend(launches::graph_too_small(timeline, idle));
    findings.extend(launches::graph_rebuilt(timeline, idle));
    findings.extend(busy::same_stream(timeline, idle));
    // A GPU that is always busy could still do more, if its work overlapped.
    if findings.iter().all(|finding| finding.cause == "gpu-full") {
        findings.extend(busy::gpu_bound(timeline, idle));
    }
    findings
}
