//! `graphlaunch accelerate`: runs a program with the stand-in for the driver.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use clap::Args;
use graphlaunch::ErrorKind;
use graphlaunch_accelerate::{Note, Options, Prepared, Report};

use crate::failure::{Failure, Result};
use crate::{Status, console, outputs};

#[derive(Args)]
#[command(override_usage = "graphlaunch accelerate [--skip-waits] [--report] [--json FILE] -- COMMAND...")]
pub struct AccelerateArguments {
    /// Put off waits that the program could not notice. Its own timers then read wrong
    #[arg(long)]
    skip_waits: bool,
    /// Afterwards, say on standard error what was batched, and what kept cutting batches short
    #[arg(long)]
    report: bool,
    /// Write that report to a file, as one JSON object
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The program to run, and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

/// It returns only if the program could not be started, or the report not written.
pub fn accelerate(arguments: &AccelerateArguments) -> Result<Status> {
    if let Some(path) = &arguments.json {
        outputs::check("--json", path, &arguments.command)?;
    }
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let options =
        Options { skip_waits: arguments.skip_waits, report: arguments.report || arguments.json.is_some() };
    let prepared = graphlaunch_accelerate::prepare(&mut command, options)
        .map_err(|why| format!("the program runs as it is: {why}"))
        .inspect_err(|text| console::note(text));

    let not_started = |error| not_started(Path::new(&arguments.command[0]), &error);
    if !options.report && !prepared.as_ref().is_ok_and(Prepared::must_outlive_command) {
        return Err(not_started(command.exec()));
    }
    let status = graphlaunch_tracer::run_to_end(&mut command).map_err(not_started)?;
    let report = match prepared {
        Ok(prepared) => prepared.report(),
        Err(text) => Ok(Report { notes: vec![Note { kernel: None, text }], ..Report::default() }),
    };
    match report.and_then(|report| present(&report, arguments)) {
        Err(error) if status.success() => {
            return Err(Failure::new(ErrorKind::Other, format!("cannot write the report: {error}")));
        }
        Err(error) => console::note(format!("cannot write the report: {error}")),
        Ok(()) => {}
    }
    end_as(status)
}

fn not_started(program: &Path, error: &io::Error) -> Failure {
    let name = program.display();
    let remedy = match (program.is_file(), error.kind()) {
        (true, _) if program.extension().is_some_and(|ending| ending == "py") => {
            format!("; write `python {name}`")
        }
        (true, io::ErrorKind::NotFound) if program.components().count() == 1 => format!("; write `./{name}`"),
        _ => String::new(),
    };
    Failure::input(format!("cannot run {name}: {error}{remedy}"))
}

fn present(report: &Report, arguments: &AccelerateArguments) -> io::Result<()> {
    if arguments.report {
        // There is nowhere left to say that this failed.
        let _ = io::stderr().write_all(report.text().as_bytes());
    }
    let Some(path) = &arguments.json else { return Ok(()) };
    graphlaunch_arrays::write_file(path, |out| writeln!(out, "{}", serde_json::to_string(report)?))
}

/// Ends this process with the program's status, or by its signal.
fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: these calls have no preconditions. The limit keeps our core dump from replacing the program's.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
