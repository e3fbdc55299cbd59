//! The report as one page that needs no network.

use graphlaunch_names::cut_to;

use super::NO_FINDING;
use super::lanes::{self, Clock};
use crate::causes::Finding;
use crate::report::{KernelShape, Report};
use crate::span::Span;
use crate::units::time;

const KERNELS_LISTED: usize = 20;
const SHAPES_LISTED: usize = 3;
/// Instances of one template often differ only far into their names.
const LONGEST_NAME: usize = 160;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A sentence of the report, with what is between backticks as code, and each number kept with its unit.
fn prose(text: &str) -> String {
    const UNITS: [&str; 8] = ["µs", "ms", "s", "B", "KiB", "MiB", "GiB", "GB/s"];
    let mut html = String::new();
    for (index, part) in escape(text).split('`').enumerate() {
        if index % 2 == 1 {
            html += &format!("<code>{part}</code>");
            continue;
        }
        for (position, word) in part.split(' ').enumerate() {
            let is_unit = UNITS.contains(&word.trim_end_matches(['.', ',', ':', ';', ')']));
            if position > 0 {
                html.push(if is_unit && html.ends_with(|c: char| c.is_ascii_digit()) {
                    '\u{a0}'
                } else {
                    ' '
                });
            }
            html += word;
        }
    }
    html
}

fn definitions(lines: Vec<(&str, String)>) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let rows: String = lines.iter().map(|(label, text)| format!("<dt>{label}<dd>{}", prose(text))).collect();
    format!("<dl>{rows}</dl>")
}

/// A button that shows `span` on the timeline. It picks out the launches of `kernel`, or else shades the span.
fn link(clock: Clock, span: Span, kernel: Option<&str>, text: &str) -> String {
    let [from, to] = clock.times(span);
    let kernel =
        kernel.map(|name| format!(" data-kernel=\"{0}\" title=\"{0}\"", escape(name))).unwrap_or_default();
    format!("<button class=\"link\" data-from=\"{from}\" data-to=\"{to}\"{kernel}>{}</button>", escape(text))
}

impl Report<'_> {
    /// The report as an HTML page, with a timeline.
    pub fn html(&self) -> String {
        let clock = Clock::of(self.trace);
        // Only names could hold a `<`, and no script may see one: `</script>` would end it.
        let data =
            serde_json::to_string(&lanes::data(self, clock)).unwrap_or_default().replace('<', "\\u003c");
        format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
             <title>graphlaunch explain</title>\n<style>\n{}</style>\n<h1>graphlaunch explain</h1>\n{}\n\
             <div id=\"findings\">{}</div>\n{}{}{}{}\n{}\n\
             <script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{}</script></html>\n",
            include_str!("page.css"),
            definitions([self.overview(), self.forecast()].concat()),
            self.cards(),
            definitions(self.labelled_notes()),
            include_str!("timeline.html"),
            self.gap_table(clock),
            self.kernel_table(clock),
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
                "<section data-caption=\"{}\"><h2><button class=\"link\" aria-pressed=\"false\">{}. {}</button> \
                 <small>{}</small></h2><p><b>{}</b><p>{}<p><i>Remedy:</i> {}</section>",
                prose(&caption(finding)),
                index + 1,
                finding.cause,
                prose(&self.verdict(finding)),
                prose(&finding.summary),
                prose(&finding.evidence),
                prose(&finding.remedy),
            )
        });
        cards.collect()
    }

    fn gap_table(&self, clock: Clock) -> String {
        if self.idle_gaps.is_empty() {
            return String::new();
        }
        let rows = self.idle_gaps.iter().map(|gap| {
            let length = link(clock, gap.span, None, &time(gap.seconds * 1e6));
            format!(
                "<tr><td>{length}<td>{}<td class=\"words\">{}",
                time(gap.start_seconds * 1e6),
                prose(&gap.host)
            )
        });
        let headings = "<tr><th>Idle<th>At<th class=\"words\">What the host did";
        format!(
            "<h2>The longest gaps</h2><div class=\"table\" id=\"gaps\"><table>{headings}{}</table></div>",
            rows.collect::<String>()
        )
    }

    /// A row for each kernel. One with several shapes has rows below it for those with most time.
    fn kernel_table(&self, clock: Clock) -> String {
        if self.kernels.is_empty() {
            return String::new();
        }
        let details = |shape: &KernelShape<'_>| {
            let waves = shape.waves.map(|waves| format!("{waves:.2}")).unwrap_or_default();
            format!(
                "<td>{} × {}<td>{waves}<td>{}",
                shape.blocks,
                shape.threads,
                shape.limiter.as_deref().unwrap_or_default()
            )
        };
        let mut rows = String::new();
        for total in self.kernel_totals.iter().take(KERNELS_LISTED) {
            let shapes: Vec<_> = self.kernels.iter().filter(|shape| shape.name == total.name).collect();
            let longest =
                shapes.iter().map(|shape| shape.longest).max_by(|a, b| a.length().total_cmp(&b.length()));
            let name =
                link(clock, longest.unwrap_or_default(), Some(total.name), &cut_to(total.name, LONGEST_NAME));
            rows += &format!(
                "<tr><td class=\"words\">{name}<td>{}<td>{}",
                total.launches,
                time(total.seconds * 1e6)
            );
            if let [only] = shapes[..] {
                rows += &details(only);
                continue;
            }
            rows += &format!("<td>{} shapes<td><td>", shapes.len());
            for shape in shapes.iter().take(SHAPES_LISTED) {
                let (launches, running) = (shape.launches, time(shape.seconds * 1e6));
                let name = link(clock, shape.longest, Some(total.name), "one shape");
                rows += &format!(
                    "<tr class=\"shape\"><td class=\"words\">{name}<td>{launches}<td>{running}{}",
                    details(shape)
                );
            }
        }
        let headings = "<tr><th class=\"words\">Kernel<th>Launches<th>Time<th>Blocks × threads<th>Waves<th>Occupancy limit";
        format!(
            "<h2>The kernels with most time, start-up included</h2><div class=\"table\" id=\"kernels\"><table>{headings}{rows}</table></div>"
        )
    }
}

/// What the shading of a finding means. Missed overlap has no place of its own, so the two times may differ.
fn caption(finding: &Finding) -> String {
    let (shaded, lost) = (time(finding.marks.shaded().total()), time(finding.lost_seconds * 1e6));
    match () {
        () if finding.lost_seconds == 0.0 => "Shaded: the steady state.".into(),
        () if shaded == lost => format!("Shaded: the {lost} of {}.", finding.cause),
        () => format!(
            "Shaded: the {shaded} in which {} shows. It costs {lost}, counting overlap.",
            finding.cause
        ),
    }
}
