//! What the stand-in did in all processes of a command. The fields are the keys of `--json`.

use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use graphlaunch_batcher::tally::{Tally, cause};
use serde::Serialize;

/// The text leaves out a cause that cut less often than this, and shows at most this many causes and notes.
const FEWEST_CUTS: u64 = 10;
const MOST_LINES: usize = 6;

/// What the stand-in did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The processes that launched something.
    pub processes: u64,
    /// Launches, and copies and fills on the device.
    pub launches: u64,
    /// Those that went out in graphs.
    pub replayed: u64,
    /// Those of the replayed whose arguments or grid had to be changed first.
    pub patched: u64,
    /// Those of the replayed that ran as waiting twins.
    pub overlapped: u64,
    /// Those of the replayed that ran beside launches that are independent of them.
    pub branched: u64,
    /// Graphs built.
    pub graphs: u64,
    /// Graphs launched.
    pub replays: u64,
    /// Times that the driver refused a graph, whose work then went out plainly.
    pub refused: u64,
    /// Waits that `--skip-waits` put off.
    pub skipped_waits: u64,
    /// What sent the queue before it was full, most frequent first.
    pub cuts: Vec<Cut>,
    /// What was left undone, and why.
    pub notes: Vec<Note>,
}

/// One cause of short batches.
#[derive(Clone, Debug, Serialize)]
pub struct Cut {
    /// A function of the driver, or a few words.
    pub cause: String,
    /// How often it sent the queue.
    pub count: u64,
    /// What to change in the program.
    pub remedy: &'static str,
}

/// Something that was left undone.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    /// The kernel that it is about, if it is about one.
    pub kernel: Option<String>,
    /// What and why.
    pub text: String,
}

fn remedy(cause: &str) -> &'static str {
    let is = |starts: &[&str]| starts.iter().any(|start| cause.starts_with(start));
    match cause {
        cause::TIMER => {
            "none is needed, unless the host's work between launches can be moved out of the loop"
        }
        cause::OTHER_STREAM => {
            "keep the loop's work on one stream, or keep all of it off the legacy default stream"
        }
        cause::FIRST_LAUNCH => "keep each kernel's block and shared memory the same from step to step",
        cause::UNSUITABLE => {
            "cooperative launches, priorities and launch events are never held; do without them in the loop"
        }
        "cuCtxSynchronize" | "cuStreamSynchronize" => "wait once after the loop, or try --skip-waits",
        _ if is(&["cuEventSynchronize", "cuStreamQuery"]) => "ask only every so many steps",
        _ if is(&["cuMemcpyDtoH"]) => "keep results on the GPU, and copy them every so many steps",
        _ if is(&["cuMemcpyHtoD"]) => "pass small values as arguments, and copy the rest before the loop",
        _ if is(&["cuMemcpy", "cuMemset"]) => {
            "only copies and fills of one row on the device are held; move others out of the loop"
        }
        _ if is(&["cuMemAlloc", "cuMemFree", "cuMemHost"]) => "allocate once, before the loop",
        _ if is(&["cuEventRecord", "cuStreamWaitEvent"]) => {
            "record and wait for events only every so many steps"
        }
        _ if is(&["cuFuncSet"]) => "set a kernel's attributes once, before the loop",
        _ if is(&["cuGraphLaunch", "cuStreamBeginCapture"]) => {
            "none is needed: the program uses graphs itself"
        }
        _ => "move the call out of the loop, or make it only every so many steps",
    }
}

impl Report {
    /// Adds up the tallies in `folder`.
    pub(crate) fn read(folder: &Path) -> io::Result<Self> {
        let (mut all, mut processes) = (Tally::default(), 0);
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "tally") {
                all.add(Tally::from_text(&String::from_utf8_lossy(&fs::read(path)?)));
                processes += 1;
            }
        }
        let Tally { counts, cuts, notes } = all;
        let cuts = cuts.into_iter().map(|(cause, count)| Cut { remedy: remedy(&cause), cause, count });
        let mut cuts: Vec<Cut> = cuts.collect();
        cuts.sort_by_key(|cut| std::cmp::Reverse(cut.count));
        let note = |(kernel, text): (String, String)| Note {
            kernel: (!kernel.is_empty()).then(|| graphlaunch_names::readable(&kernel)),
            text,
        };
        let mut notes: Vec<Note> = notes.into_iter().map(note).collect();
        notes.sort_by_key(|note| note.kernel.is_some());
        Ok(Self {
            processes,
            launches: counts.launches,
            replayed: counts.replayed,
            patched: counts.patched,
            overlapped: counts.overlapped,
            branched: counts.branched,
            graphs: counts.graphs,
            replays: counts.replays,
            refused: counts.failures,
            skipped_waits: counts.skipped_waits,
            cuts,
            notes,
        })
    }

    /// The report for a person.
    pub fn text(&self) -> String {
        let mut text = String::new();
        self.write(&mut text).expect("a string takes any text");
        text
    }

    fn write(&self, out: &mut String) -> std::fmt::Result {
        let Self { processes, launches, replayed, graphs, replays, .. } = *self;
        write!(out, "launches    {launches}")?;
        if processes > 1 {
            write!(out, ", in {processes} processes")?;
        }
        write!(out, "\nreplayed    {replayed} ({}%)", 100 * replayed / launches.max(1))?;
        if let Some(each) = replayed.checked_div(replays) {
            write!(out, ", about {each} in each replay; graphs built: {graphs}")?;
        }
        writeln!(out, "\npatched     {}", self.patched)?;
        let rare = [
            ("overlapped ", self.overlapped, ""),
            ("branched   ", self.branched, ""),
            ("skipped    ", self.skipped_waits, " waits, so the program's own timers read wrong"),
            ("refused    ", self.refused, " graphs, whose work went out plainly"),
        ];
        for (label, count, rest) in rare.into_iter().filter(|(_, count, _)| *count > 0) {
            writeln!(out, "{label} {count}{rest}")?;
        }
        // A cut in every thousand launches costs nothing that could be measured.
        let matters = |cut: &&Cut| cut.count >= FEWEST_CUTS.max(launches / 1000);
        for Cut { cause, count, remedy } in self.cuts.iter().filter(matters).take(MOST_LINES) {
            writeln!(out, "cut short   {count} times by {cause}: {remedy}")?;
        }
        for Note { kernel, text } in self.notes.iter().take(MOST_LINES) {
            let kernel = kernel.as_ref().map(|name| format!("`{}` ", graphlaunch_names::short(name)));
            writeln!(out, "note        {}{text}", kernel.unwrap_or_default())?;
        }
        if self.notes.len() > MOST_LINES {
            writeln!(out, "note        {} more are in --json", self.notes.len() - MOST_LINES)?;
        }
        Ok(())
    }
}
