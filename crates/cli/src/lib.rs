//! The `graphlaunch` command. It is a library only so that the Python package can hold it: no part is public API.

mod accelerate;
mod arguments;
mod bench;
mod calls;
mod check;
mod console;
mod doctor;
mod explain;
mod failure;
mod format;
mod interrupt;
mod job;
mod locate;
mod outputs;
mod progress;
mod run;
mod save;
mod show;
mod subject;
mod trial;

use std::ffi::OsString;
use std::sync::OnceLock;

use clap::{CommandFactory, FromArgMatches};

use crate::arguments::{Arguments, Command};
use crate::failure::{Failure, Result};

/// The words that start the tool, if this process's program is not the tool itself.
static LAUNCHER: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

/// Runs the tool on `words`, of which the first is its name, and gives the exit status. `launcher` is the
/// program and the arguments that start it again.
#[doc(hidden)]
pub fn main(words: &[OsString], launcher: Option<(OsString, Vec<OsString>)>) -> u8 {
    launcher.map(|launcher| LAUNCHER.set(launcher));
    let outcome = match parse(words) {
        Ok(arguments) => dispatch(&arguments),
        Err(error) => refuse(&error, words),
    };
    outcome.unwrap_or_else(|failure| failure.report()) as u8
}

/// `accelerate` has a `--json` of its own, which names a file, since standard output is the program's.
fn has_own_json(words: &[OsString]) -> bool {
    words.iter().skip(1).find(|word| *word != "--json").is_some_and(|word| word == "accelerate")
}

fn parse(words: &[OsString]) -> std::result::Result<Arguments, clap::Error> {
    let command = Arguments::command().mut_arg("json", |json| json.global(!has_own_json(words)));
    let matches = command.try_get_matches_from(words).map_err(|error| explain::with_tip(error, words))?;
    let mut arguments = Arguments::from_arg_matches(&matches)?;
    if let (Command::Run(run), Some((_, matches))) = (&mut arguments.command, matches.subcommand()) {
        run.steps.note_order(matches);
    }
    Ok(arguments)
}

/// A command that starts the tool again.
fn launcher() -> std::io::Result<std::process::Command> {
    let Some((program, arguments)) = LAUNCHER.get() else {
        return std::env::current_exe().map(std::process::Command::new);
    };
    let mut command = std::process::Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// How the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Done = 0,
    Failed = 1,
    BadInput = 2,
}

fn dispatch(arguments: &Arguments) -> Result<Status> {
    console::open(arguments.json && !matches!(arguments.command, Command::Accelerate(_)));
    // A program that we run decides for itself what Ctrl-C means, so `explain` listens only once it has ended.
    if !matches!(arguments.command, Command::Accelerate(_) | Command::Explain(_)) {
        interrupt::listen();
    }
    match &arguments.command {
        Command::Accelerate(_) if arguments.json => Err(Failure::input(
            "standard output is the program's, so write `graphlaunch accelerate --json FILE -- COMMAND...`",
        )),
        Command::Accelerate(accelerate) => accelerate::accelerate(accelerate),
        Command::Run(run) => match calls::archive_to_call(run)? {
            Some(archive) => calls::run(run, &archive),
            None => job::with(&run.job, run.mute, |job| run::run(job, run.report)),
        },
        Command::Bench(bench) => job::with(&bench.job, true, |job| bench::bench(job, bench)),
        Command::Check(job) => job::with(job, true, check::check),
        Command::Show(show) => show::show(show),
        Command::Save(save) => save::save(save),
        Command::Explain(explain) => explain::explain(explain),
        Command::Doctor { recalibrate } => doctor::doctor(*recalibrate),
    }
}

/// Shows help, the version, or what is wrong with the command line.
fn refuse(error: &clap::Error, words: &[OsString]) -> Result<Status> {
    if error.use_stderr() && !has_own_json(words) && words.iter().any(|word| word == "--json") {
        console::open(true);
        return Err(Failure::input(error.to_string().trim_start_matches("error: ").trim_end()));
    }
    // There is nowhere left to say that this failed.
    let _ = error.print();
    Ok(if error.use_stderr() { Status::BadInput } else { Status::Done })
}
