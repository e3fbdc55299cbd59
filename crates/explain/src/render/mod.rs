//! The report for people: the sentences that the terminal and the page share.

mod html;
mod lanes;
mod text;

use crate::causes::{Certainty, Finding};
use crate::predict::{Accelerated, Gain};
use crate::remedies::accelerate;
use crate::report::Report;
use crate::units::{count, percent, time};
use graphlaunch_names::short;

const NO_FINDING: &str =
    "No finding: no known fault of launching or waiting costs a tenth of the steady state.";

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
            let others = match steady.others {
                0 => String::new(),
                1 => " and 1 copy or fill".into(),
                others => format!(" and {others} copies or fills"),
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
                format!(
                    "process {} on GPU {}, the busiest of {} such pairs; findings cover all",
                    self.steady.process, self.steady.device, self.timelines
                ),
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

    /// Labelled lines about what batching would gain, and did.
    fn forecast(&self) -> Vec<(&'static str, String)> {
        let tried = self.tried.map(|tried| {
            let mut words = format!(
                "{:.2}x as fast under {}: the whole program from {} to {}, as the best of {} each",
                tried.speedup,
                accelerate(self.trace, tried.skip_waits),
                time(tried.plain_seconds * 1e6),
                time(tried.accelerated_seconds * 1e6),
                count(tried.runs, "run"),
            );
            if let Some((low, high)) = tried.predicted_low.zip(tried.predicted_high) {
                let share = percent(tried.loop_share);
                words +=
                    &format!(". The loop is about {share} of it, so {low:.2} to {high:.2} was predicted");
            }
            ("Measured", words)
        });
        self.predicted().into_iter().chain(tried).collect()
    }

    fn predicted(&self) -> Vec<(&'static str, String)> {
        const NAMED: usize = 3;
        // While streams wait for each other, the cost of launches does not matter.
        let matters = |finding: &Finding| {
            matches!(
                finding.cause,
                "launch-bound" | "gpu-bound" | "host-sync" | "implicit-sync" | "pageable-copy"
            )
        };
        if !(self.findings.is_empty() || self.findings.iter().any(matters)) {
            return Vec::new();
        }
        let Some(prediction) = &self.prediction else {
            return self
                .no_prediction
                .filter(|_| self.has_work())
                .iter()
                .map(|why| ("Loop", format!("There is no prediction: {why}.")))
                .collect();
        };
        let mut names: Vec<_> = prediction.sequence.iter().map(|name| short(name)).collect();
        names.dedup();
        let more = if names.len() > NAMED { ", …" } else { "" };
        names.truncate(NAMED);
        let kernels = count(prediction.sequence.len(), "kernel");
        let mut batched = format!(
            "{} with {} to a graph: a pass from {} to {}, after {} to build it",
            in_words(prediction.gain),
            count(prediction.batch as usize, "pass"),
            time(prediction.plain),
            time(prediction.batched),
            time(prediction.creation),
        );
        if prediction.synchronizes {
            batched += ". A graph must end wherever the host waits, and the waits stay";
        }
        if prediction.own_work >= 0.1 {
            batched +=
                &format!(". {} of a pass is the host's own work, which stays", percent(prediction.own_work));
        }
        let mut lines = vec![
            ("Loop", format!("{} passes of {kernels}: {}{more}", prediction.passes, names.join(", "))),
            ("Batched", batched),
        ];
        if !self.trace.is_rocm() {
            let Accelerated { gain, skip_waits } = prediction.accelerated;
            lines.push((
                "Unchanged",
                format!("{} under {}", in_words(gain), accelerate(self.trace, skip_waits)),
            ));
        }
        lines
    }

    /// They follow the findings, since they often say where the rest of the time went.
    fn labelled_notes(&self) -> Vec<(&'static str, String)> {
        self.notes.iter().map(|note| ("Note", note.clone())).collect()
    }

    /// A labelled line about the trace's limits.
    fn caveats(&self) -> Vec<(&'static str, String)> {
        let line = ("Unknown", format!("The trace cannot say {}.", self.unanswered.join("; ")));
        if self.unanswered.is_empty() { Vec::new() } else { vec![line] }
    }
}

fn in_words(gain: Gain) -> String {
    format!("{:.2}x as fast ({:.2} to {:.2})", gain.speedup, gain.speedup_low, gain.speedup_high)
}
