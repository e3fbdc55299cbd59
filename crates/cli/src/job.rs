//! What `run`, `bench` and `check` share: a plan or an archive on a device, with its outputs checked.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;

use graphlaunch::{Device, Executable, Graph, LoadedPlan, RunStats, SimulatorOptions};
use serde::Serialize;

use crate::arguments::{Assignment, JobArguments, StrayReads};
use crate::failure::{Failure, Result};
use crate::interrupt::Watch;
use crate::progress::Progress;
use crate::subject::Subject;
use crate::{Status, console, locate};

pub struct Job<'a> {
    pub arguments: &'a JobArguments,
    pub device: Device,
    pub plan: LoadedPlan,
}

/// The keys that say where a result comes from.
#[derive(Serialize)]
pub struct Origin {
    pub device: String,
    pub device_name: String,
    pub simulated: bool,
}

impl Origin {
    pub fn of(device: &Device) -> Self {
        Self {
            device: device.to_string(),
            device_name: device.name().into(),
            simulated: device.is_simulator(),
        }
    }

    /// For the end of a sentence.
    pub fn place(&self) -> &str {
        if self.simulated { "the simulator" } else { &self.device }
    }
}

/// Loads a plan or an archive, and hands it to `command`. `is_muted` silences its `print` and `save` steps,
/// for runs whose results are not the point.
pub fn with(
    arguments: &JobArguments,
    is_muted: bool,
    command: impl FnOnce(&Job<'_>) -> Result<Status>,
) -> Result<Status> {
    let job = Job::load(arguments, is_muted)?;
    let outcome = command(&job);
    job.device.take_warnings().iter().for_each(|warning| console::remark("warning", warning));
    let device = job.device.to_string();
    // A second process may need the memory.
    drop(job);
    outcome.map_err(|failure| locate::sharpen(failure, arguments, &device))
}

impl<'a> Job<'a> {
    fn load(arguments: &'a JobArguments, is_muted: bool) -> Result<Self> {
        let subject = Subject::open(arguments, is_muted)?;
        let device = open_device(arguments)?;
        let plan = subject.load(&device)?;
        plan.mute(is_muted);
        let [_, left_out] = subject.input_warnings();
        left_out.iter().for_each(|warning| console::remark("warning", warning));
        arguments.output.iter().try_for_each(|output| plan.check_output(&output.name, &output.value))?;
        check_output_files(arguments)?;
        Ok(Self { arguments, device, plan })
    }

    pub fn graph(&self) -> &Graph {
        self.plan.graph()
    }

    pub fn origin(&self) -> Origin {
        Origin::of(&self.device)
    }

    pub fn run(&self, executable: &mut Executable) -> Result<RunStats> {
        run_watched(&self.device, executable)
    }

    pub fn write_outputs(&self) -> Result<()> {
        let outputs = self.arguments.output.iter().map(|output| (&*output.name, Path::new(&output.value)));
        Ok(graphlaunch::fronts_only::write_outputs(&self.plan, outputs)?)
    }
}

/// Runs with a progress bar, until the end or Ctrl-C.
pub fn run_watched(device: &Device, executable: &mut Executable) -> Result<RunStats> {
    let (watch, mut bar) = (Watch::new(device), Progress::new("steps"));
    let stats = executable.run_with(|progress| {
        bar.show(progress.done(), progress.total());
        if watch.is_asked_to_stop() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    // A press during the last batch must keep the old outputs too.
    watch.finish().map(|()| stats)
}

/// Fails if the outputs could not be written, or would replace something that must stay.
pub fn check_output_files(arguments: &JobArguments) -> Result<()> {
    let mut files = BTreeSet::new();
    for Assignment { value, .. } in &arguments.output {
        graphlaunch_arrays::check_writable(value).map_err(Failure::input)?;
        let path = Path::new(value);
        if is_replaced(path) && is_program(path, &arguments.plan) {
            return Err(Failure::input(format!(
                "{} is a plan, an archive or device code, which an array must not replace; name another file",
                path.display()
            )));
        }
        let is_for_one = is_replaced(path) && !graphlaunch_arrays::holds_several(path);
        if is_for_one && !files.insert(std::path::absolute(path).unwrap_or_else(|_| path.into())) {
            return Err(Failure::input(format!(
                "two outputs go to {}; give each its own file, or end the name with .npz or .safetensors",
                path.display()
            )));
        }
    }
    Ok(())
}

/// Whether `path` is `subject`, or by its ending some other file that cannot be an earlier output.
fn is_program(path: &Path, subject: &Path) -> bool {
    let endings = ["toml", "glaunch", "cu", "cuh", "h", "hpp", "ptx", "cubin"];
    path.canonicalize().is_ok_and(|path| {
        path.extension().is_some_and(|ending| endings.iter().any(|known| ending == *known))
            || subject.canonicalize().is_ok_and(|subject| subject == path)
    })
}

/// Whether writing to `path` replaces a file, as it does not for a pipe or a device.
fn is_replaced(path: &Path) -> bool {
    !path.starts_with("/dev") && path.metadata().ok().is_none_or(|found| found.is_file())
}

pub fn open_device(arguments: &JobArguments) -> Result<Device> {
    let device = Device::open(&arguments.device)?;
    match device.fallback_reason() {
        Some(reason) => console::note(format_args!("using the CPU simulator, because {reason}")),
        None if arguments.device == "auto" => {
            console::note(format_args!("using {device} ({}), the first GPU", device.name()));
        }
        None => {}
    }
    if arguments.seed.is_none() && arguments.stray_reads.is_none() {
        return Ok(device);
    }
    if !device.is_simulator() {
        console::note("--seed and --stray-reads are for the simulator, and do nothing on a GPU");
        return Ok(device);
    }
    let warn = arguments.stray_reads == Some(StrayReads::Warn);
    Ok(Device::cpu_with(SimulatorOptions::new().seed(arguments.seed.unwrap_or(0)).warn_of_stray_reads(warn))?)
}
