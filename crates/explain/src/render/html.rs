//! The report as one page that needs no network. `page.js` draws the timeline from the data made here.

use std::collections::BTreeMap;

use serde::Serialize;

use super::NO_FINDING;
use crate::report::Report;
use crate::span::{Cover, Span};
use crate::trace::Kind;
use crate::units::{bytes, time};
use graphlaunch_names::short;

const KERNELS_LISTED: usize = 20;

#[derive(Serialize)]
struct Data {
    /// For each kind of event: its short name, its tooltip and its colour's name.
    labels: Vec<(String, String, &'static str)>,
    lanes: Vec<Lane>,
    /// For each finding, the stretches to shade.
    shades: Vec<Vec<[i64; 2]>>,
    /// For each finding, the identities of the events to pick out.
    marked: Vec<Vec<usize>>,
    steady: [i64; 2],
}

#[derive(Serialize)]
struct Lane {
    title: String,
    /// In order: start and length in nanoseconds, label, and identity.
    events: Vec<(i64, i64, usize, usize)>,
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn definitions(lines: Vec<(&str, String)>) -> String {
    let rows: String = lines.iter().map(|(label, text)| format!("<dt>{label}<dd>{}", escape(text))).collect();
    format!("<dl>{rows}</dl>")
}

impl Report<'_> {
    /// The report as an HTML page, with a timeline.
    pub fn html(&self) -> String {
        // Only names could hold a `<`, and no script may see one: `</script>` would end it.
        let data = serde_json::to_string(&self.timeline_data()).unwrap_or_default().replace('<', "\\u003c");
        format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
             <title>graphlaunch explain</title>\n<style>\n{}</style>\n<h1>graphlaunch explain</h1>\n{}\n\
             <div id=\"findings\">{}</div>\n{}{}\n{}\n\
             <script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{}</script></html>\n",
            include_str!("page.css"),
            definitions([self.overview(), self.forecast()].concat()),
            self.cards(),
            include_str!("timeline.html"),
            self.kernel_table(),
            definitions(self.caveats()),
            include_str!("page.js"),
        )
    }

    fn cards(&self) -> String {
        if self.findings.is_empty() && self.timelines > 0 {
            return format!("<p>{NO_FINDING}</p>");
        }
        let cards = self.findings.iter().enumerate().map(|(index, finding)| {
            format!(
                "<section tabindex=\"0\" role=\"button\"><h2>{}. {} <small>{}</small></h2>\
                 <p><b>{}</b><p>{}<p><i>Remedy:</i> {}</section>",
                index + 1,
                finding.cause,
                self.verdict(finding),
                escape(&finding.summary),
                escape(&finding.evidence),
                escape(finding.remedy),
            )
        });
        cards.collect()
    }

    fn kernel_table(&self) -> String {
        if self.kernels.is_empty() {
            return String::new();
        }
        let rows = self.kernels.iter().take(KERNELS_LISTED).map(|kernel| {
            format!(
                "<tr><td title=\"{}\">{}<td>{}<td>{}<td>{} × {}<td>{}<td>{}",
                escape(kernel.name),
                escape(&short(kernel.name)),
                kernel.launches,
                time(kernel.seconds * 1e6),
                kernel.blocks,
                kernel.threads,
                kernel.waves.map(|waves| format!("{waves:.2}")).unwrap_or_default(),
                kernel.limiter.as_deref().unwrap_or_default(),
            )
        });
        format!(
            "<table><tr><th>Kernel<th>Launches<th>Time<th>Blocks × threads<th>Waves<th>Occupancy limit{}</table>",
            rows.collect::<String>()
        )
    }

    fn timeline_data(&self) -> Data {
        let trace = self.trace;
        let starts = trace
            .works
            .iter()
            .map(|work| work.span.start)
            .chain(trace.calls.iter().map(|call| call.span.start));
        let origin = starts.reduce(f64::min).unwrap_or(0.0);
        let whole = |span: Span| [span.start, span.end].map(|time| ((time - origin) * 1e3).round() as i64);

        let mut labels = Vec::new();
        let mut known = BTreeMap::new();
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        let mut add = |lane, span, name: u32, detail: String, colour, identity| {
            let label = *known.entry((name, detail)).or_insert_with_key(|(_, detail)| {
                labels.push((short(trace.name(name)), format!("{}{detail}", trace.name(name)), colour));
                labels.len() - 1
            });
            let [start, end] = whole(span);
            lanes.entry(lane).or_default().push((start, end - start, label, identity));
        };
        for (index, work) in trace.works.iter().enumerate() {
            let (detail, colour) = match work.kind {
                Kind::Kernel(shape) => (format!("\n{} × {} threads", shape.blocks, shape.threads), "kernel"),
                Kind::Copy { bytes: size, .. } => (format!("\n{}", bytes(size as f64)), "copy"),
                Kind::Fill => (String::new(), "copy"),
            };
            add((work.process, Some(work.device), work.stream), work.span, work.name, detail, colour, index);
        }
        for (index, call) in trace.calls.iter().enumerate() {
            add(
                (call.process, None, call.thread),
                call.span,
                call.name,
                String::new(),
                "call",
                trace.works.len() + index,
            );
        }

        let several = lanes.keys().next().map(|lane| lane.0) != lanes.keys().next_back().map(|lane| lane.0);
        let lanes = lanes.into_iter().map(|((process, device, number), events)| {
            let title =
                device.map_or(format!("thread {number}"), |device| format!("GPU {device} stream {number}"));
            Lane { title: if several { format!("{process}: {title}") } else { title }, events }
        });
        let marks = || self.findings.iter().map(|finding| &finding.marks);
        Data {
            labels,
            lanes: lanes.collect(),
            shades: marks()
                .map(|marks| {
                    marks.spans.iter().copied().collect::<Cover>().spans.into_iter().map(whole).collect()
                })
                .collect(),
            marked: marks()
                .map(|marks| {
                    marks
                        .calls
                        .iter()
                        .map(|call| trace.works.len() + call)
                        .chain(marks.works.clone())
                        .collect()
                })
                .collect(),
            steady: whole(self.steady.span),
        }
    }
}
