//! The data that `page.js` draws the timeline from. Times are nanoseconds from the trace's first event.

use std::collections::BTreeMap;

use graphlaunch_names::short;
use serde::Serialize;

use crate::causes::Marks;
use crate::report::Report;
use crate::span::{Cover, Span};
use crate::trace::{Kind, Trace};
use crate::units::bytes;

/// Ranges that are nested more deeply are left to Perfetto.
const RANGE_ROWS: usize = 4;

#[derive(Serialize)]
pub struct Data {
    labels: Vec<Label>,
    lanes: Vec<Lane>,
    /// For each finding, the stretches to shade.
    shades: Vec<Vec<[i64; 2]>>,
    /// For each finding, the identities of the events to pick out.
    marked: Vec<Vec<usize>>,
    steady: [i64; 2],
}

/// A kind of event: its short name, its whole name, more for its tooltip, and its colour's name.
type Label = (String, String, String, &'static str);

#[derive(Serialize)]
struct Lane {
    title: String,
    /// In order: start, length, label, and identity. Works and calls have one, in that order.
    events: Vec<(i64, i64, usize, Option<usize>)>,
}

/// The lanes of a process, in the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Row {
    /// Without a stream, the GPU as a whole.
    Gpu { device: u32, stream: Option<u32> },
    /// Ranges by their depth, and below them the calls.
    Thread { thread: u32, depth: usize },
}

impl Row {
    fn title(self) -> String {
        match self {
            Self::Gpu { device, stream: None } => format!("GPU {device}"),
            Self::Gpu { stream: Some(stream), .. } => format!("  stream {stream}"),
            Self::Thread { thread, depth: 0 } => format!("thread {thread}"),
            Self::Thread { thread, depth: RANGE_ROWS } => format!("calls {thread}"),
            Self::Thread { .. } => String::new(),
        }
    }
}

/// Turns a trace's times into the page's.
#[derive(Clone, Copy)]
pub struct Clock(f64);

impl Clock {
    pub fn of(trace: &Trace) -> Self {
        let spans = trace.works.iter().map(|work| work.span).chain(trace.calls.iter().map(|call| call.span));
        Self(
            spans
                .chain(trace.ranges.all.iter().map(|range| range.span))
                .map(|span| span.start)
                .reduce(f64::min)
                .unwrap_or(0.0),
        )
    }

    pub fn times(self, span: Span) -> [i64; 2] {
        [span.start, span.end].map(|time| ((time - self.0) * 1e3).round() as i64)
    }
}

pub fn data(report: &Report<'_>, clock: Clock) -> Data {
    let trace = report.trace;
    let (mut labels, mut known, mut lanes) = (Vec::new(), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let mut add = |lane: (u32, Row), span, name: Option<u32>, detail: String, colour, identity| {
        let label = *known.entry((name, detail)).or_insert_with_key(|(_, detail)| {
            let name = name.map_or("busy", |name| trace.name(name));
            labels.push((short(name), name.into(), detail.clone(), colour));
            labels.len() - 1
        });
        let [start, end] = clock.times(span);
        lanes.entry(lane).or_default().push((start, end - start, label, identity));
    };
    for works in trace.works.chunk_by(|a, b| (a.process, a.device) == (b.process, b.device)) {
        let lane = (works[0].process, Row::Gpu { device: works[0].device, stream: None });
        for span in works.iter().map(|work| work.span).collect::<Cover>().spans {
            add(lane, span, None, String::new(), "busy", None);
        }
    }
    for (index, work) in trace.works.iter().enumerate() {
        let (detail, colour) = match work.kind {
            Kind::Kernel(shape) if shape.blocks == 0 => (String::new(), "kernel"),
            Kind::Kernel(shape) => (format!("{} × {} threads", shape.blocks, shape.threads), "kernel"),
            Kind::Copy { bytes: size, .. } => (bytes(size as f64), "copy"),
            Kind::Fill => (String::new(), "copy"),
        };
        let row = Row::Gpu { device: work.device, stream: Some(work.stream) };
        add((work.process, row), work.span, Some(work.name), detail, colour, Some(index));
    }
    for range in &trace.ranges.all {
        let depth = trace.ranges.depth(range, RANGE_ROWS);
        if depth < RANGE_ROWS {
            let colour = if range.is_operator { "operator" } else { "range" };
            add(
                (range.process, Row::Thread { thread: range.thread, depth }),
                range.span,
                Some(range.name),
                String::new(),
                colour,
                None,
            );
        }
    }
    for (identity, call) in (trace.works.len()..).zip(&trace.calls) {
        let row = Row::Thread { thread: call.thread, depth: RANGE_ROWS };
        add((call.process, row), call.span, Some(call.name), String::new(), "call", Some(identity));
    }

    let several = lanes.keys().next().map(|lane| lane.0) != lanes.keys().next_back().map(|lane| lane.0);
    let lanes = lanes.into_iter().map(|((process, row), events)| {
        let is_heading = matches!(row, Row::Gpu { stream: None, .. });
        Lane {
            title: if several && is_heading {
                format!("{}, process {process}", row.title())
            } else {
                row.title()
            },
            events,
        }
    });
    let marks = || report.findings.iter().map(|finding| &finding.marks);
    let identities = |marks: &Marks| {
        marks.calls.iter().map(|call| trace.works.len() + call).chain(marks.works.clone()).collect()
    };
    Data {
        labels,
        lanes: lanes.collect(),
        shades: marks()
            .map(|marks| marks.shaded().spans.into_iter().map(|span| clock.times(span)).collect())
            .collect(),
        marked: marks().map(identities).collect(),
        steady: clock.times(report.steady.span),
    }
}
