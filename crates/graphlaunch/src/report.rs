//! What the compiler and the runtime decided.

use std::collections::BTreeSet;
use std::fmt;

use graphlaunch_model::Batching;
use graphlaunch_names::printable;

use crate::{Executable, Mode};

/// What each optimisation did, or why it did nothing. It prints as one line a note.
#[derive(Clone, Debug)]
pub struct Report {
    notes: Vec<(&'static str, String)>,
}

impl Executable {
    /// What each optimisation did, or why it did nothing, and the batches of the last run.
    pub fn report(&self) -> Report {
        Report::of(self)
    }
}

impl Report {
    fn of(executable: &Executable) -> Self {
        let loading: BTreeSet<&String> =
            executable.resources.kernels.values().flat_map(|kernel| &kernel.module.notes).collect();
        let mut notes: Vec<_> = loading.into_iter().map(|text| ("source", text.clone())).collect();
        let mut by_phase: Vec<_> = executable.executor.notes().collect();
        by_phase.splice(1..1, executable.fusion_notes());
        notes.extend(by_phase.into_iter().map(|note| (note.topic, note.text)));
        for (stage, batching) in
            executable.executor.batchings().filter(|(_, batching)| **batching != Batching::default())
        {
            let subject = match (&stage.repeat, stage.steps.first()) {
                (_, None) => continue,
                (Some(repeat), _)
                    if executable
                        .executor
                        .compiled()
                        .schedule
                        .program
                        .tiled_passes
                        .iter()
                        .any(|(index, _)| *index == repeat.index) =>
                {
                    format!("a part of the tiled loop at {}, counting a tile as a pass", repeat.site)
                }
                (Some(repeat), _) => format!("the loop at {}", repeat.site),
                // The compiler's own steps have no line.
                (None, Some(_)) => match stage.steps.iter().find(|step| step.site.line > 0) {
                    Some(first) => format!("the steps from {}", first.site),
                    None => continue,
                },
            };
            let mut parts: Vec<String> = batching
                .batches
                .iter()
                .map(|(size, replays)| format!("{replays} x a graph of {}", passes(*size)))
                .collect();
            if batching.plain > 0 {
                let reason = if parts.is_empty() && executable.mode() != Mode::Plain {
                    ", as a graph would not yet repay its creation"
                } else {
                    ""
                };
                parts.push(format!("{} launched plainly{reason}", passes(batching.plain)));
            }
            notes.push(("batch", format!("{subject}: {}", parts.join(", then "))));
        }
        let mut seen = BTreeSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        Self { notes: notes.into_iter().map(|(topic, text)| (topic, printable(&text))).collect() }
    }

    /// Each note, after the name of the optimisation that it is about. The wording may change.
    pub fn notes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.notes.iter().map(|(topic, text)| (*topic, text.as_str()))
    }
}

fn passes(count: u64) -> String {
    format!("{count} pass{}", if count == 1 { "" } else { "es" })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notes().try_for_each(|(topic, text)| writeln!(f, "{topic:<8}{text}"))
    }
}
