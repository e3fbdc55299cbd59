//! The `graphlaunch` command.

mod arguments;
mod bench;
mod check;
mod console;
mod doctor;
mod explain;
mod failure;
mod format;
mod interrupt;
mod job;
mod locate;
mod progress;
mod run;
mod show;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::{Arguments, Command};
use crate::failure::{Failure, Result};

fn main() -> ExitCode {
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => dispatch(&arguments),
        Err(error) => refuse(&error),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| failure.report()) as u8)
}

/// How the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Done = 0,
    Failed = 1,
    BadInput = 2,
}

fn dispatch(arguments: &Arguments) -> Result<Status> {
    console::open(arguments.json);
    // A traced program decides for itself what Ctrl-C means.
    if !matches!(arguments.command, Command::Explain(_)) {
        interrupt::listen();
    }
    match &arguments.command {
        Command::Run(run) => {
            job::with(&run.job, |job| run::run(if run.mute { job.muted() } else { job }, run.report))
        }
        Command::Bench(bench) => job::with(&bench.job, |job| bench::bench(job.muted(), bench)),
        Command::Check(job) => job::with(job, |job| check::check(job.muted())),
        Command::Show(show) => show::show(show),
        Command::Explain(explain) => explain::explain(explain),
        Command::Doctor { recalibrate } => doctor::doctor(*recalibrate),
    }
}

/// Shows help, the version, or what is wrong with the command line.
fn refuse(error: &clap::Error) -> Result<Status> {
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        console::open(true);
        return Err(Failure::input(error.to_string().trim_start_matches("error: ").trim_end()));
    }
    // There is nowhere left to say that this failed.
    let _ = error.print();
    Ok(if error.use_stderr() { Status::BadInput } else { Status::Done })
}
