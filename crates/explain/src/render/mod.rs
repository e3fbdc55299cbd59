//! The report for people: the sentences that the terminal and the page share.

mod html;
mod text;

use crate::causes::{Certainty, Finding};
use crate::report::Report;
use crate::units::{count, percent, time};
use graphlaunch_names::short;

const NO_FINDING: &str = "No finding: none of the known causes costs a tenth of the steady state.";

impl Report<'_> {
    /// Labelled lines about the machine and the run.
    fn overview(&self) -> Vec<(&'static str, String)> {
        if self.timelines == 0 && self.driver_version.is_none() {
            return Vec::new();
        }
        let known = |text: &Option<String>| text.clone().unwrap_or_else(|| "unknown".into());
        let (driver, runtime) = (known(&self.driver_version), known(&self.runtime_version));
        let mut lines =
            vec![("Device", format!("{}; CUDA driver {driver}, runtime {runtime}", known(&self.device)))];
        if self.timelines > 0 {
            let steady = &self.steady;
            let others = if steady.others > 0 {
                format!(" and {} copies or fills", steady.others)
            } else {
                String::new()
            };
            lines.push((
                "Start-up",
                format!("{}, from the first CUDA call", time(self.startup_seconds * 1e6)),
            ));
            lines.push((
                "Steady",
                format!(
                    "{} as traced, with {}{others}; a kernel runs {} of the time",
                    time(steady.span.length()),
                    count(steady.kernels, "kernel"),
                    percent(steady.busy / steady.span.length().max(1e-3)),
                ),
            ));
        }
        if self.timelines > 1 {
            lines.push((
                "Scope",
                format!("the busiest of {} pairs of process and GPU; findings cover all", self.timelines),
            ));
        }
        lines
    }

    /// What follows a finding's cause in its heading.
    fn verdict(&self, finding: &Finding) -> String {
        let mut words =
            String::from(if finding.certainty == Certainty::Proven { "proven" } else { "likely" });
        if finding.lost_seconds > 0.0 {
            let how = if finding.cause == "gpu-full" { "of waiting" } else { "lost" };
            words += &format!(", {} {how}", time(finding.lost_seconds * 1e6));
        }
        if self.timelines > 1 {
            words += &format!(", process {} on GPU {}", finding.process, finding.device);
        }
        words
    }

    /// Labelled lines about the loop and its batching.
    fn forecast(&self) -> Vec<(&'static str, String)> {
        const NAMED: usize = 3;
        // While streams wait for each other, the cost of launches does not matter.
        let launches_matter = self.findings.is_empty()
            || self.findings.iter().any(|finding| matches!(finding.cause, "launch-bound" | "gpu-bound"));
        let Some(prediction) = self.prediction.as_ref().filter(|_| launches_matter) else {
            return Vec::new();
        };
        let names: Vec<_> = prediction.sequence.iter().take(NAMED).map(|name| short(name)).collect();
        let more = if prediction.sequence.len() > NAMED { ", …" } else { "" };
        let kernels = count(prediction.sequence.len(), "kernel");
        let mut gain = format!(
            "{:.2}x as fast ({:.2} to {:.2}) with {} to a graph: a pass from {} to {}, after {} to build it",
            prediction.speedup,
            prediction.speedup_low,
            prediction.speedup_high,
            count(prediction.batch as usize, "pass"),
            time(prediction.plain),
            time(prediction.batched),
            time(prediction.creation),
        );
        if prediction.synchronizes {
            gain += ". The host waits in every pass, so a graph can hold only one";
        }
        vec![
            ("Loop", format!("{} passes of {kernels}: {}{more}", prediction.passes, names.join(", "))),
            ("Batched", gain),
        ]
    }

    /// Labelled lines about the trace's limits.
    fn caveats(&self) -> Vec<(&'static str, String)> {
        let mut lines: Vec<_> = self.notes.iter().map(|note| ("Note", note.clone())).collect();
        if !self.unanswered.is_empty() {
            lines.push(("Unknown", format!("The trace cannot say {}.", self.unanswered.join("; "))));
        }
        lines
    }
}
