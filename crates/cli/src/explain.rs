//! `graphlaunch explain`: traces a program or reads a trace, and reports on it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use clap::Args;
use flate2::Compression;
use flate2::write::GzEncoder;
use graphlaunch::ErrorKind;
use graphlaunch_explain::{Report, Trace};
use graphlaunch_tracer::{Error, Recording, Tracer};

use crate::failure::{Failure, Result};
use crate::{Status, console, interrupt};

#[derive(Args)]
#[command(
    override_usage = "graphlaunch explain [--json] [--html FILE] [--trace FILE] (TRACE | -- COMMAND...)"
)]
pub struct ExplainArguments {
    /// A trace from --trace or from PyTorch's profiler, plain or gzipped
    #[arg(value_name = "TRACE", required_unless_present = "command", conflicts_with_all = ["command", "trace"])]
    input: Option<PathBuf>,
    /// Also write the findings and a timeline as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save the trace, which Perfetto opens: gzipped if FILE ends in .gz
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The program to trace, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn explain(arguments: &ExplainArguments) -> Result<Status> {
    check_outputs(arguments)?;
    let (trace, status) = match &arguments.input {
        Some(path) => {
            interrupt::listen();
            (read(path)?, ExitStatus::default())
        }
        None => record(&arguments.command, arguments.trace.as_deref())?,
    };
    let report = Report::new(&trace);
    if let Some(path) = &arguments.html {
        graphlaunch_arrays::write_file(path, |out| out.write_all(report.html().as_bytes()))
            .map_err(|error| unwritable(path, &error))?;
    }
    console::result(&report, || report.text())?;
    // The program's status passes through, and a signal's as a shell gives it.
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) | None => Ok(Status::Done),
        Some(code) => std::process::exit(code),
    }
}

fn check_outputs(arguments: &ExplainArguments) -> Result<()> {
    for path in arguments.html.iter().chain(&arguments.trace) {
        graphlaunch_arrays::check_writable(path).map_err(Failure::input)?;
    }
    let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    match (&arguments.html, arguments.input.as_ref().or(arguments.trace.as_ref())) {
        (Some(html), Some(trace)) if resolved(html) == resolved(trace) => Err(Failure::input(format!(
            "--html would overwrite the trace {}; name another file",
            trace.display()
        ))),
        _ => Ok(()),
    }
}

fn read(path: &Path) -> Result<Trace> {
    let trace = File::open(path).map_err(Into::into).and_then(Trace::read);
    trace.map_err(|error| Failure::input(format!("cannot read {}: {error}", path.display())))
}

fn record(words: &[OsString], save_to: Option<&Path>) -> Result<(Trace, ExitStatus)> {
    let (program, arguments) =
        words.split_first().ok_or_else(|| Failure::input("name a program after `--`"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    let tracer = Tracer::find();
    if tracer.cupti.is_none() {
        console::note(
            "CUPTI was not found, so the program is traced only if it loads its own. \
             `graphlaunch doctor` says how to get it",
        );
    }
    let recording = tracer.run(command).map_err(|error| match error {
        Error::Start { .. } => Failure::input(error),
        Error::OtherProfiler(_) => Failure::new(ErrorKind::Unavailable, error),
        Error::Files(_) => Failure::new(ErrorKind::Other, error),
    })?;
    interrupt::listen();
    if let Some(path) = save_to {
        save(&recording, path).map_err(|error| unwritable(path, &error))?;
    }
    // Read like any other, so that a saved trace gives the same report.
    let written = tempfile::tempfile().and_then(|mut file| {
        recording.write(&file)?;
        file.rewind().map(|()| file)
    });
    let trace = written.map_err(Into::into).and_then(Trace::read);
    let trace = trace
        .map_err(|error| Failure::new(ErrorKind::Other, format!("cannot assemble the trace: {error}")))?;
    Ok((trace, recording.status))
}

fn save(recording: &Recording, path: &Path) -> io::Result<()> {
    graphlaunch_arrays::write_file(path, |out| {
        if path.extension().is_none_or(|ending| ending != "gz") {
            return recording.write(out);
        }
        let mut zipped = GzEncoder::new(out, Compression::fast());
        recording.write(&mut zipped)?;
        zipped.finish().map(drop)
    })
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(ErrorKind::Other, format!("cannot write {}: {error}", path.display()))
}
