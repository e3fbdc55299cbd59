//! `graphlaunch explain`: traces a program or reads a trace, and reports on it.

use std::ffi::{OsStr, OsString};
use std::io::{self, Seek};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use clap::Args;
use clap::error::{ContextKind, ContextValue};
use flate2::Compression;
use flate2::write::GzEncoder;
use graphlaunch::ErrorKind;
use graphlaunch_explain::{ReadError, Report, Trace};
use graphlaunch_nvrtc::Scratch;
use graphlaunch_tracer::{Error, Recording, Tracer};

use crate::failure::{Failure, Result};
use crate::trial::Trial;
use crate::{Status, console, interrupt, outputs};

#[derive(Args)]
#[command(
    override_usage = "graphlaunch explain [--json] [--html FILE] [--trace FILE] [--try] (TRACE | -- COMMAND...)"
)]
pub struct ExplainArguments {
    /// A trace from --trace, PyTorch's profiler or Nsight Systems (.sqlite or .nsys-rep), plain or gzipped
    #[arg(value_name = "TRACE", required_unless_present = "command", conflicts_with_all = ["command", "trace", "tries"])]
    input: Option<PathBuf>,
    /// Also write the findings and a timeline as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save the trace, which Perfetto opens: gzipped if FILE ends in .gz
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Also run the program again, plainly and under `accelerate`, and give the measured gain
    #[arg(long = "try")]
    tries: bool,
    /// The program to trace, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn explain(arguments: &ExplainArguments) -> Result<Status> {
    check_outputs(arguments)?;
    let trial = arguments.tries.then(|| Trial::announce(&arguments.command));
    let (trace, status) = match &arguments.input {
        Some(path) => {
            interrupt::listen();
            (read(path)?, ExitStatus::default())
        }
        None => record(&arguments.command, arguments.trace.as_deref())?,
    };
    let mut report = Report::new(&trace);
    if let Some(trial) = trial {
        let measured = if status.success() {
            trial.measure(&mut report)
        } else {
            Err(format!("the traced run ended with {status}"))
        };
        if let Err(why) = measured {
            console::remark("warning", format_args!("--try measured nothing: {why}"));
        }
    }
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

/// A word too many is usually a program without its `--`, or a file for `--json`. This says so.
pub fn with_tip(mut error: clap::Error, words: &[OsString]) -> clap::Error {
    use clap::error::ErrorKind::{ArgumentConflict, UnknownArgument};
    let own: Vec<_> = words.iter().skip(1).take_while(|word| *word != "--").collect();
    if own.iter().find(|word| **word != "--json").is_none_or(|word| *word != "explain") {
        return error;
    }
    let names_json_file = |pair: &[&OsString]| {
        pair[0] == "--json" && pair[1].to_string_lossy().ends_with(".json") && !Path::new(pair[1]).exists()
    };
    let tip = match error.kind() {
        UnknownArgument | ArgumentConflict if own.windows(2).any(names_json_file) => {
            "--json takes no file here: it prints on standard output"
        }
        UnknownArgument if own.len() + 1 == words.len() => {
            "to trace a program, put `--` before it: graphlaunch explain -- COMMAND..."
        }
        _ => return error,
    };
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}

fn check_outputs(arguments: &ExplainArguments) -> Result<()> {
    for (option, path) in [("--html", &arguments.html), ("--trace", &arguments.trace)] {
        path.iter().try_for_each(|path| outputs::check(option, path, &arguments.command))?;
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
    let trace = match Trace::open(path) {
        Err(ReadError::NsightReport) => return export_and_read(path),
        other => other,
    };
    trace.map_err(|error| Failure::input(format!("cannot read {}: {error}", path.display())))
}

/// Has Nsight Systems turn its report into SQLite.
fn export_and_read(report: &Path) -> Result<Trace> {
    let refusal = |why: String| {
        let (name, export) =
            (quoted(report.as_os_str()), quoted(report.with_extension("sqlite").as_os_str()));
        Failure::input(format!(
            "cannot read {}: {}, and {why}. Run `nsys export --type sqlite --output {export} {name}` where Nsight \
             Systems is installed, and give that file",
            report.display(),
            ReadError::NsightReport,
        ))
    };
    let folder = Scratch::new().map_err(|error| refusal(format!("TMPDIR cannot be used ({error})")))?;
    let export = folder.path().join("export.sqlite");
    let mut nsys = Command::new("nsys");
    nsys.args(["export", "--type", "sqlite", "--output"]).arg(&export).arg(Path::new(".").join(report));
    match nsys.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(refusal("`nsys` is not on PATH".into())),
        Err(error) => Err(refusal(format!("`nsys` cannot be run ({error})"))),
        Ok(done) if !done.status.success() => {
            // Its progress bar goes to the same place, and starts each drawing with a carriage return.
            let said = String::from_utf8_lossy(&done.stderr);
            let said = said.trim().rsplit('\r').next().unwrap_or_default();
            Err(Failure::input(format!(
                "cannot read {}: `nsys export` failed ({said}). The report may be damaged, or come from a newer \
                 Nsight Systems",
                report.display()
            )))
        }
        Ok(_) => Trace::open(&export)
            .map_err(|error| refusal(format!("what `nsys` wrote cannot be read ({error})"))),
    }
}

/// `word` as it must be typed in a shell.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn record(words: &[OsString], save_to: Option<&Path>) -> Result<(Trace, ExitStatus)> {
    let (program, arguments) =
        words.split_first().ok_or_else(|| Failure::input("name a program after `--`"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    let tracer = Tracer::find();
    if !graphlaunch_accelerate::has_driver() {
        console::note(graphlaunch_accelerate::Error::NoDriver);
    } else if tracer.cupti.is_none() {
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
    let mut trace = trace
        .map_err(|error| Failure::new(ErrorKind::Other, format!("cannot assemble the trace: {error}")))?;
    let command = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    // A report wraps its lines, and marks commands with backticks.
    if command.len() <= 60 && !command.contains(['`', '\n']) {
        trace.set_command(command);
    }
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
