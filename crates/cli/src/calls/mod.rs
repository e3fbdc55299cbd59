//! `graphlaunch run` on an archive's entries: several calls over one state, each perhaps of many steps.

mod collected;
mod flags;

use std::time::Instant;

use graphlaunch::fronts_only::{ArchiveExt, EntriesExt, is_archive};
use graphlaunch::{Archive, Device, Entries, Outputs};
use serde::Serialize;

use self::collected::Collected;
use self::flags::Planned;
pub use self::flags::StepArguments;
use crate::arguments::RunArguments;
use crate::failure::{Failure, Result};
use crate::job::{self, Origin};
use crate::run::{Note, summary};
use crate::subject::open_archive;
use crate::{Status, console, format};

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    origin: Origin,
    load_seconds: f64,
    calls: Vec<Made>,
}

#[derive(Serialize)]
struct Made {
    entry: String,
    steps: u64,
    run_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    report: Option<Vec<Note>>,
}

/// The archive that `arguments` name, if they ask for calls of its entries and not for one run of one graph.
pub fn archive_to_call(arguments: &RunArguments) -> Result<Option<Archive>> {
    let are_asked = arguments.steps.are_given() || !arguments.job.entry.is_empty();
    if is_archive(&arguments.job.plan) {
        let archive = open_archive(&arguments.job, arguments.mute)?;
        return Ok((are_asked || !archive.manifest().entries.is_empty()).then_some(archive));
    }
    if arguments.steps.are_given() {
        return Err(Failure::input(
            "--steps, --feed and --until are for archives; in a plan, write a `repeat` step",
        ));
    }
    Ok(None)
}

pub fn run(arguments: &RunArguments, archive: &Archive) -> Result<Status> {
    let (job, started) = (&arguments.job, Instant::now());
    let calls = arguments.steps.calls(job, archive)?;
    let collected = job.output.iter().map(|output| Collected::new(output, archive, &calls));
    let mut collected = collected.collect::<Result<Vec<_>>>()?;
    job::check_output_files(job)?;
    let device = job::open_device(job)?;
    let options = job.options(job.mode.unwrap_or_default()).interruptible(true);
    // SAFETY: whoever names an archive vouches for it, as for any program.
    let mut entries = unsafe { Entries::load_for(archive, &device, &calls[0].call, options) }?;
    entries.plan_of(&calls[0].call)?.notes().iter().for_each(console::note);

    let mut outcome = Outcome {
        origin: Origin::of(&device),
        load_seconds: started.elapsed().as_secs_f64(),
        calls: Vec::new(),
    };
    let mut parts = Vec::new();
    for (position, planned) in calls.iter().enumerate() {
        let mut wanted: Vec<_> = collected.iter_mut().filter(|output| output.is_from(position)).collect();
        let called =
            call(&mut entries, &device, planned, &mut wanted, arguments.report.then_some(&mut parts));
        device.take_warnings().iter().for_each(|warning| console::remark("warning", warning));
        let (made, outputs) = called?;
        outcome.calls.push(made);
        if position + 1 == calls.len() && job.output.is_empty() && !console::wants_json() {
            parts.push(summary(outputs.buffers())?);
        }
    }
    collected::write(&collected)?;
    if !console::wants_json() {
        console::remark("done", outcome.in_words());
    }
    console::result(&outcome, || parts.join("\n")).map(|()| Status::Done)
}

/// Makes one call, and adds its outputs to those that are `wanted`, and its report to any `reports`.
fn call(
    entries: &mut Entries,
    device: &Device,
    planned: &Planned<'_>,
    wanted: &mut [&mut Collected<'_>],
    reports: Option<&mut Vec<String>>,
) -> Result<(Made, Outputs)> {
    let (started, mut call, mut report) = (Instant::now(), planned.call.clone(), None);
    for output in wanted.iter() {
        output.check_next(planned.entry, &entries.plan_of(&call)?.buffer(output.name)?)?;
        call = if planned.steps.is_some() { call.collect(output.name) } else { call };
    }
    let outputs = entries.call_with(&call, |executable| {
        job::run_watched(device, executable)?;
        report = reports.is_some().then(|| executable.report());
        Ok::<_, Failure>(())
    })?;
    wanted.iter_mut().try_for_each(|output| output.add(&outputs, planned.steps.is_some()))?;
    let run_seconds = started.elapsed().as_secs_f64();
    outputs.warnings().iter().for_each(|warning| console::remark("warning", warning));
    if let Some((reports, report)) = reports.zip(report.as_ref()) {
        reports.push(format!("{}\n{report}", planned.entry));
    }
    let report = report.as_ref().map(Note::all_of);
    Ok((Made { entry: planned.entry.into(), steps: outputs.steps(), run_seconds, report }, outputs))
}

impl Outcome {
    fn in_words(&self) -> String {
        let call = |Made { entry, steps, run_seconds, .. }: &Made| {
            format!("{} of {entry} in {}", format::count(*steps, "step", "steps"), format::time(*run_seconds))
        };
        let calls: Vec<_> = self.calls.iter().map(call).collect();
        format!(
            "loaded in {}, then {}, on {}",
            format::time(self.load_seconds),
            calls.join(", "),
            self.origin.place()
        )
    }
}
