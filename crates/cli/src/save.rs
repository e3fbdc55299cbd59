//! `graphlaunch save`.

use std::path::PathBuf;

use clap::Args;
use graphlaunch::Options;
use graphlaunch::fronts_only::{ArchiveExt, is_archive};
use serde::Serialize;

use crate::arguments::{Assignment, JobArguments, assignments};
use crate::failure::{Failure, Result};
use crate::job::Origin;
use crate::subject::Subject;
use crate::{Status, console, format, job};

#[derive(Args)]
pub struct SaveArguments {
    /// The plan, a TOML file; or an archive, to save it again with other values
    plan: PathBuf,
    /// The archive to write
    #[arg(short, long, value_name = "FILE.glaunch")]
    output: PathBuf,
    /// auto, cpu (the simulator), cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
    /// Replace a constant by a number or an expression
    #[arg(long, value_name = "K=V", value_parser = assignments())]
    set: Vec<Assignment>,
    /// Keep these constants as parameters, which --set can change when the archive runs
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    parameters: Vec<String>,
    /// Fill a buffer from a .npy or text file
    #[arg(long, value_name = "NAME=FILE", value_parser = assignments())]
    input: Vec<Assignment>,
    /// First time the tilings of formulas on this GPU, and save the quickest
    #[arg(long)]
    wait: bool,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    origin: Origin,
    path: String,
    bytes: u64,
}

pub fn save(arguments: &SaveArguments) -> Result<Status> {
    let SaveArguments { plan, output, device, set, input, .. } = arguments;
    let job = JobArguments {
        plan: plan.clone(),
        device: device.clone(),
        set: set.clone(),
        input: input.clone(),
        ..JobArguments::default()
    };
    let mut subject = Subject::open(&job, true)?;
    match &mut subject {
        Subject::Plan(plan) => {
            arguments.parameters.iter().try_for_each(|name| plan.keep_as_parameter(name))?
        }
        Subject::Archive(archive) if !archive.manifest().entries.is_empty() => {
            return Err(Failure::input(format!(
                "{} has entries, and cannot be saved again; export it anew",
                plan.display()
            )));
        }
        Subject::Archive(_) if arguments.parameters.is_empty() => {}
        Subject::Archive(_) => {
            return Err(Failure::input("--parameters is for plans; an archive has no constants"));
        }
    }
    if output.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) && !is_archive(output) {
        return Err(Failure::input(format!(
            "{} exists and is not an archive; name another file",
            output.display()
        )));
    }
    graphlaunch_arrays::check_writable(output).map_err(|error| Failure::input(error.to_string()))?;
    let device = job::open_device(&job)?;
    let loaded = subject.load(&device)?;
    if arguments.wait {
        loaded.graph().compile_with(&Options::new().wait(true))?;
    }
    loaded.save(output)?;
    let bytes = output.metadata().map_or(0, |found| found.len());
    let outcome = Outcome { origin: Origin::of(&device), path: output.display().to_string(), bytes };
    if !console::wants_json() {
        console::remark(
            "done",
            format_args!("saved {}, {}", outcome.path, format::count(bytes, "byte", "bytes")),
        );
    }
    console::result(&outcome, String::new)?;
    Ok(Status::Done)
}
