//! `explain --try`: times a program plainly and accelerated.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use graphlaunch_accelerate::Options;
use graphlaunch_explain::Report;

use crate::console;

/// A short run is mostly the start of CUDA, which varies. So it is repeated, until so much time has gone by.
const MOST_RUNS: usize = 3;
const ENOUGH: Duration = Duration::from_secs(10);

pub struct Trial<'a> {
    words: &'a [OsString],
    /// Standard input and where it stood at first, if it is a file that can be read again.
    input: Option<(File, u64)>,
}

impl<'a> Trial<'a> {
    /// Says what is to come. It must be called before the program first runs.
    pub fn announce(words: &'a [OsString]) -> Self {
        console::note(format_args!(
            "--try runs the program again after tracing it: plainly and accelerated, up to {MOST_RUNS} times each. \
             Those runs print nothing, but write whatever files the program writes"
        ));
        let input = io::stdin().as_fd().try_clone_to_owned().ok().map(File::from);
        let file = input.filter(|file| file.metadata().is_ok_and(|found| found.is_file()));
        Self {
            words,
            input: file.and_then(|mut file| file.stream_position().ok().map(|start| (file, start))),
        }
    }

    /// Adds the measured gain to `report`, or says why there is none.
    pub fn measure(&self, report: &mut Report<'_>) -> Result<(), String> {
        if !report.has_work() {
            return Err("the trace holds no GPU work".into());
        }
        let (mut plain, mut accelerated) = (self.command(), self.command());
        let options = Options { skip_waits: report.skips_waits(), ..Options::default() };
        let _files =
            graphlaunch_accelerate::prepare(&mut accelerated, options).map_err(|why| why.to_string())?;
        let (started, mut best, mut runs) = (Instant::now(), [Duration::MAX; 2], 0);
        while runs < MOST_RUNS && started.elapsed() < ENOUGH {
            best[0] = best[0].min(self.time(&mut plain, "plain")?);
            best[1] = best[1].min(self.time(&mut accelerated, "accelerated")?);
            runs += 1;
        }
        report.add_trial(runs, best[0], best[1]);
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn time(&self, command: &mut Command, way: &str) -> Result<Duration, String> {
        let failed = |error: io::Error| format!("the {way} run could not start: {error}");
        match self.input.as_ref().map(|(file, start)| (file, *start)) {
            Some((mut file, start)) => file.seek(SeekFrom::Start(start)).map(drop).map_err(failed)?,
            None => drop(command.stdin(Stdio::null())),
        }
        let started = Instant::now();
        let status = graphlaunch_tracer::run_to_end(command).map_err(failed)?;
        if status.success() {
            return Ok(started.elapsed());
        }
        let lacks_input = self.input.is_none() && status.signal().is_none();
        let hint = if lacks_input { ". If it reads standard input, give that from a file" } else { "" };
        Err(format!("the {way} run ended with {status}{hint}"))
    }
}
