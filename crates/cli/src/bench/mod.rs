//! `graphlaunch bench`.

mod modes;
mod plot;
mod sweep;

use std::cell::OnceCell;
use std::time::Instant;

use graphlaunch::{Executable, Mode, Options, RunStats, Snapshot};
use serde::Serialize;

use crate::arguments::BenchArguments;
use crate::failure::{Failure, Result};
use crate::job::{Job, Origin};
use crate::progress::Progress;
use crate::{Status, console, format};

/// How often mode plain runs again before a difference from it is blamed on another mode.
const PLAIN_RERUNS: usize = 8;

/// A plan with what every measurement needs: the state to start from, and the right answer.
struct Bench<'a> {
    job: &'a Job<'a>,
    start: Snapshot,
    expected: Snapshot,
    subject: Subject,
}

/// What was measured.
#[derive(Serialize)]
struct Subject {
    #[serde(flatten)]
    origin: Origin,
    kernels: u64,
    /// Of the loop that makes the most.
    passes: Option<u64>,
    /// Whether mode plain differs from itself. It is found out only once some bits have differed.
    #[serde(skip)]
    varies: OnceCell<bool>,
}

pub fn bench(job: &Job<'_>, arguments: &BenchArguments) -> Result<Status> {
    if let Some(path) = &arguments.plot {
        if path.extension().is_some_and(|ending| !ending.eq_ignore_ascii_case("svg")) {
            return Err(Failure::input(format!("{}: a plot is SVG; end its name in .svg", path.display())));
        }
        graphlaunch_arrays::check_writable(path).map_err(Failure::input)?;
    }
    if job.device.is_simulator() {
        console::note("the simulator's timings say nothing about a GPU, so no speed-up is shown");
    }
    if job.graph().compile()?.mode() != Mode::Auto {
        return Err(Failure::input(
            "the environment forces mode plain; unset GRAPHLAUNCH_PLAIN and GRAPHLAUNCH_LOCATE_FAULTS",
        ));
    }
    let bench = Bench::new(job)?;
    let is_sweep = arguments.sweep || arguments.plot.is_some();
    let bits_agree =
        if is_sweep { sweep::sweep(&bench, arguments)? } else { modes::compare(&bench, arguments)? };
    if bench.subject.varies() {
        console::remark(
            "warning",
            "the plan is not deterministic: two plain runs differ, so bits cannot be compared",
        );
    } else if !bits_agree {
        console::remark("error", "the bits differ from mode plain's; `graphlaunch check` says where and why");
        return Ok(Status::Failed);
    }
    bench.expected.restore()?;
    job.write_outputs().map(|()| Status::Done)
}

impl<'a> Bench<'a> {
    fn new(job: &'a Job<'a>) -> Result<Self> {
        let start = job.graph().snapshot()?;
        let mut plain = job.graph().compile_with(&Options::new().mode(Mode::Plain))?;
        let kernels = job.run(&mut plain)?.kernels();
        let passes = plain.loops()?.iter().map(|stats| stats.passes()).max().filter(|passes| *passes > 0);
        let subject = Subject { origin: job.origin(), kernels, passes, varies: OnceCell::new() };
        Ok(Self { job, start, expected: job.graph().snapshot()?, subject })
    }

    fn is_simulated(&self) -> bool {
        self.subject.origin.simulated
    }

    /// Whether the last run gave mode plain's bits.
    fn is_right(&self) -> Result<bool> {
        let is_right = self.job.graph().snapshot()? == self.expected;
        if !is_right && self.subject.varies.get().is_none() {
            let varies = self.plain_varies()?;
            self.subject.varies.get_or_init(|| varies);
        }
        Ok(is_right)
    }

    fn plain_varies(&self) -> Result<bool> {
        let mut plain = self.job.graph().compile_with(&Options::new().mode(Mode::Plain))?;
        for _ in 0..PLAIN_RERUNS {
            self.time_run(&mut plain)?;
            if self.job.graph().snapshot()? != self.expected {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The seconds of one run from the start state.
    fn time_run(&self, executable: &mut Executable) -> Result<(f64, RunStats)> {
        self.start.restore()?;
        let started = Instant::now();
        let stats = executable.run()?;
        Ok((started.elapsed().as_secs_f64(), stats))
    }

    /// The seconds to compile and run once from the start state. Dropping the executable is not counted.
    fn time_first_run(&self, options: &Options) -> Result<(f64, RunStats, Executable)> {
        self.start.restore()?;
        let started = Instant::now();
        let mut executable = self.job.graph().compile_with(options)?;
        let stats = executable.run()?;
        Ok((started.elapsed().as_secs_f64(), stats, executable))
    }

    /// An executable in its final form that has run once, and what that run did.
    fn warmed_up(&self, options: &Options) -> Result<(Executable, RunStats)> {
        let (_, stats, executable) = self.time_first_run(&options.clone().wait(true))?;
        Ok((executable, stats))
    }
}

impl Subject {
    fn varies(&self) -> bool {
        self.varies.get() == Some(&true)
    }

    fn bits_in_words(&self, agree: bool) -> String {
        match (self.varies(), agree) {
            (true, _) => "vary",
            (false, true) => "same",
            (false, false) => "DIFFER",
        }
        .into()
    }

    fn in_words(&self) -> String {
        let passes = self.passes.map(|passes| format!(" in {}", format::count(passes, "pass", "passes")));
        let kernels = format::count(self.kernels, "kernel", "kernels");
        format!("{kernels}{} on {}", passes.unwrap_or_default(), self.origin.device_name)
    }
}

/// Takes `rounds` samples of each of `rivals`, in turns and in both directions, so that drift and the
/// after-effects of a neighbour hit all alike. `sample` is told the round.
fn interleave<R, S>(
    rivals: &mut [R],
    rounds: usize,
    mut sample: impl FnMut(&mut R, usize) -> Result<S>,
) -> Result<Vec<Vec<S>>> {
    let (count, mut progress) = (rivals.len(), Progress::new("samples"));
    let mut samples: Vec<Vec<S>> = rivals.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..count {
            let position = if round % 2 == 0 { turn } else { count - 1 - turn };
            samples[position].push(sample(&mut rivals[position], round)?);
            progress.show((round * count + turn + 1) as u64, Some((rounds * count) as u64));
        }
    }
    Ok(samples)
}

/// The value below which `fraction` of the samples lie, between neighbours if need be.
fn quantile(samples: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut sorted: Vec<f64> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() - 1) as f64 * fraction;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(samples, 0.5)
}

/// The distance between the quartiles, over the median.
fn spread(samples: &[f64]) -> f64 {
    let at = |fraction| quantile(samples.iter().copied(), fraction);
    (at(0.75) - at(0.25)) / at(0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        assert_eq!(median([4.0, 1.0, 900.0, 2.0]), 3.0);
        assert_eq!(spread(&[9.0, 11.0, 10.0, 900.0, 8.0]), 0.2);
        assert_eq!(spread(&[5.0]), 0.0);
    }

    #[test]
    fn rivals_take_turns_and_keep_their_own_samples() {
        let mut order = String::new();
        let samples = interleave(&mut ['a', 'b'], 3, |rival, round| {
            order.push(*rival);
            Ok(format!("{rival}{round}"))
        });
        assert_eq!(samples.unwrap(), [["a0", "a1", "a2"], ["b0", "b1", "b2"]]);
        assert_eq!(order, "abbaab");
    }
}
