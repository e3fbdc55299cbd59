//! The report in a terminal.

use graphlaunch_names::short;

use super::NO_FINDING;
use crate::report::Report;
use crate::units::{count, time};

const WIDTH: usize = 100;
const LABEL: usize = 10;
/// So many findings are told in full, and as many more by their headings, to fit a screen.
const IN_FULL: usize = 3;

impl Report<'_> {
    /// The report as text that fits a screen.
    pub fn text(&self) -> String {
        let labelled = |lines: Vec<(&str, String)>| -> String {
            lines.iter().map(|(label, text)| wrap(&format!("{label:LABEL$}"), text)).collect()
        };
        let mut sections = vec![labelled(self.overview())];
        let mut brief = String::new();
        for (index, finding) in self.findings.iter().enumerate().take(2 * IN_FULL) {
            let heading = format!("{}. {} ({})\n", index + 1, finding.cause, self.verdict(finding));
            if index < IN_FULL {
                let remedy = format!("Remedy: {}", finding.remedy);
                sections.push(
                    heading
                        + &[&finding.summary, &finding.evidence, &remedy]
                            .map(|text| wrap("   ", text))
                            .concat(),
                );
            } else {
                brief += &heading;
            }
        }
        if self.findings.len() > IN_FULL {
            brief += &format!("--json and --html give all {} findings in full.\n", self.findings.len());
        } else if self.findings.is_empty() && self.timelines > 0 {
            brief = format!("{NO_FINDING}\n");
        }
        sections.extend([
            brief,
            labelled(self.labelled_notes()),
            labelled(self.forecast()),
            labelled(self.highlights()),
            labelled(self.caveats()),
        ]);
        sections.retain(|section| !section.is_empty());
        sections.join("\n")
    }

    /// Labelled lines for the longest gaps and the kernels with most time.
    fn highlights(&self) -> Vec<(&'static str, String)> {
        let label = |text, index| if index == 0 { text } else { "" };
        let gaps = self.idle_gaps.iter().take(IN_FULL).enumerate().map(|(index, gap)| {
            (
                label("Idle", index),
                format!("{} at {}: {}", time(gap.seconds * 1e6), time(gap.start_seconds * 1e6), gap.host),
            )
        });
        let kernels = self.kernel_totals.iter().take(IN_FULL).enumerate().map(|(index, kernel)| {
            let launches = count(kernel.launches, "launch");
            (
                label("Kernels", index),
                format!("{} in {launches} of {}", time(kernel.seconds * 1e6), short(kernel.name)),
            )
        });
        let launches: usize = self.kernel_totals.iter().map(|kernel| kernel.launches).sum();
        let scope = (launches > self.steady.kernels + launches / 20)
            .then(|| ("", "These count start-up too.".into()));
        gaps.chain(kernels).chain(scope).collect()
    }
}

/// Fills lines with `text`, hanging from `lead`.
fn wrap(lead: &str, text: &str) -> String {
    let mut lines = String::from(lead);
    let mut column = lead.len();
    for word in text.split_whitespace() {
        let length = word.chars().count();
        if column > lead.len() && column + 1 + length > WIDTH {
            lines += &format!("\n{:1$}", "", lead.len());
            column = lead.len();
        } else if column > lead.len() {
            lines.push(' ');
            column += 1;
        }
        lines += word;
        column += length;
    }
    lines + "\n"
}
