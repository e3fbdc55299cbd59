//! What the stand-in counts, and the text in which a process hands that to the command.

use std::collections::BTreeMap;
use std::fmt::Write;

/// The variable that names the folder in which each process keeps its tally.
pub const FOLDER_VARIABLE: &str = "GRAPHLAUNCH_ACCELERATE_TALLIES";

macro_rules! counts {
    ($($(#[$comment:meta])* $name:ident,)*) => {
        /// The numbers of a tally.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counts {
            $($(#[$comment])* pub $name: u64,)*
        }

        impl Counts {
            fn fields(&mut self) -> impl Iterator<Item = (&'static str, &mut u64)> {
                [$((stringify!($name), &mut self.$name)),*].into_iter()
            }
        }
    };
}

counts! {
    /// Launches, and copies and fills on the device.
    launches,
    /// Those that went out in graphs.
    replayed,
    /// Those of the replayed whose node had to be changed first.
    patched,
    /// Those of the replayed that ran as a waiting twin, behind a relaxed edge.
    overlapped,
    /// Those of the replayed whose graph had several chains side by side.
    branched,
    /// Graphs built.
    graphs,
    /// Graphs launched.
    replays,
    /// Times that the driver refused to build, patch or launch a graph.
    failures,
    /// Waits that were put off.
    skipped_waits,
}

/// What one process did, or several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The numbers.
    pub counts: Counts,
    /// How often each cause ended a stretch, or a piece of one.
    pub cuts: BTreeMap<String, u64>,
    /// What was left undone and why, each under the kernel that it is about, or else under "".
    pub notes: Vec<(String, String)>,
}

impl Tally {
    /// Adds another tally to this one.
    pub fn add(&mut self, mut other: Self) {
        self.counts.fields().zip(other.counts.fields()).for_each(|((_, own), (_, more))| *own += *more);
        for (cause, count) in other.cuts {
            *self.cuts.entry(cause).or_default() += count;
        }
        other.notes.iter().for_each(|(kernel, note)| self.note(kernel, note));
    }

    /// Adds a note, unless it is there already.
    pub fn note(&mut self, kernel: &str, note: &str) {
        let on_one_line = |text: &str| text.replace(char::is_control, " ");
        let note = (on_one_line(kernel), on_one_line(note));
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Lines of three fields, with tabs between them.
    pub fn to_text(&self) -> String {
        let (mut text, mut counts) = (String::new(), self.counts);
        let mut line = |kind: &str, name: &str, value: &dyn std::fmt::Display| {
            writeln!(text, "{kind}\t{name}\t{value}").expect("a string takes any text");
        };
        counts.fields().for_each(|(name, count)| line("count", name, count));
        self.cuts.iter().for_each(|(cause, count)| line("cut", cause, count));
        self.notes.iter().for_each(|(kernel, note)| line("note", kernel, note));
        text
    }

    /// Reads what [`Self::to_text`] wrote, and skips any other line.
    pub fn from_text(text: &str) -> Self {
        let mut tally = Self::default();
        for line in text.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["count", name, count] => {
                    let fields = tally.counts.fields().filter(|(own, _)| *own == name);
                    fields.for_each(|(_, field)| *field = count.parse().unwrap_or(0));
                }
                ["cut", cause, count] => {
                    tally.cuts.extend(count.parse().ok().map(|count| (cause.into(), count)))
                }
                ["note", kernel, note] => tally.note(kernel, note),
                _ => {}
            }
        }
        tally
    }
}

/// Causes of a cut that are not calls.
pub mod cause {
    /// The host launched nothing for a while.
    pub const TIMER: &str = "a pause of the host";
    /// The legacy default stream waits for other streams, and they for it.
    pub const OTHER_STREAM: &str = "work on another stream";
    /// It may fail, so it is made at its own call.
    pub const FIRST_LAUNCH: &str = "the first launch of a kernel with its block and attributes";
    /// Such as a cooperative launch.
    pub const UNSUITABLE: &str = "a launch that is never held";
}
