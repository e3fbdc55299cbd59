//! The cold and the steady cost of each mode.

use graphlaunch::Mode;
use serde::Serialize;

use super::{Bench, Subject, interleave, median, spread};
use crate::arguments::BenchArguments;
use crate::failure::Result;
use crate::{console, format};

/// The calls that count as the cold start.
const FIRST_CALLS: usize = 10;
/// About how long the cold samples of the slowest mode may take, if there are more than three.
const COLD_SECONDS: f64 = 1.0;

#[derive(Serialize)]
struct Comparison<'a> {
    #[serde(flatten)]
    subject: &'a Subject,
    runs: usize,
    modes: Vec<Row>,
}

#[derive(Default, Serialize)]
struct Row {
    mode: String,
    first_run_seconds: Option<f64>,
    first_ten_runs_seconds: Option<f64>,
    steady_seconds: f64,
    steady_spread: f64,
    pass_microseconds: Option<f64>,
    launches: u64,
    bits_agree: bool,
    speedup: Option<f64>,
}

/// Measures and prints. Gives whether all modes had the same bits.
pub fn compare(bench: &Bench<'_>, arguments: &BenchArguments) -> Result<bool> {
    let asked = match (&arguments.modes[..], arguments.job.mode) {
        ([], None) => vec![Mode::Plain, Mode::Graph, Mode::Auto],
        ([], Some(mode)) => vec![Mode::Plain, mode],
        (modes, _) => modes.to_vec(),
    };
    let mut modes = Vec::new();
    for mode in asked {
        modes.extend((!modes.contains(&mode)).then_some(mode));
    }
    let runs = arguments.runs.unwrap_or(if bench.is_simulated() { 3 } else { 9 }) as usize;
    let mut rows = steady(bench, &modes, runs)?;
    if !arguments.steady_only {
        cold(bench, &modes, runs, &mut rows)?;
    }
    if let Some(plain) = modes.iter().position(|mode| *mode == Mode::Plain).filter(|_| !bench.is_simulated())
    {
        let reference = rows[plain].steady_seconds;
        rows.iter_mut().for_each(|row| row.speedup = Some(reference / row.steady_seconds));
    }
    let comparison = Comparison { subject: &bench.subject, runs, modes: rows };
    console::result(&comparison, || comparison.in_words())?;
    Ok(comparison.modes.iter().all(|row| row.bits_agree))
}

fn steady(bench: &Bench<'_>, modes: &[Mode], runs: usize) -> Result<Vec<Row>> {
    let mut rivals = Vec::new();
    for mode in modes {
        let (executable, _) = bench.warmed_up(&bench.job.arguments.options(*mode))?;
        rivals.push((
            executable,
            Row { mode: mode.to_string(), bits_agree: bench.is_right()?, ..Row::default() },
        ));
    }
    let samples = interleave(&mut rivals, runs, |(executable, row), round| {
        let (seconds, stats) = bench.time_run(executable)?;
        row.launches = stats.launches();
        row.bits_agree &= round + 1 < runs || bench.is_right()?;
        Ok(seconds)
    })?;
    let rows = rivals.into_iter().zip(samples).map(|((_, row), samples)| {
        let steady_seconds = median(samples.iter().copied());
        let pass_microseconds = bench.subject.passes.map(|passes| steady_seconds * 1e6 / passes as f64);
        Row { steady_seconds, steady_spread: spread(&samples), pass_microseconds, ..row }
    });
    Ok(rows.collect())
}

fn cold(bench: &Bench<'_>, modes: &[Mode], runs: usize, rows: &mut [Row]) -> Result<()> {
    let slowest = rows.iter().map(|row| row.steady_seconds).fold(0.0, f64::max);
    let affordable = (COLD_SECONDS / (slowest * FIRST_CALLS as f64)) as usize;
    let rounds = if bench.is_simulated() { 1 } else { affordable.max(3).min(runs) };
    let mut rivals: Vec<_> = modes.iter().zip(rows).collect();
    let samples = interleave(&mut rivals, rounds, |(mode, row), round| {
        let (first, _, mut executable) = bench.time_first_run(&bench.job.arguments.options(**mode))?;
        // A first run is batched in its own way.
        row.bits_agree &= round > 0 || bench.is_right()?;
        let later = (1..FIRST_CALLS).map(|_| Ok(bench.time_run(&mut executable)?.0)).sum::<Result<f64>>()?;
        Ok((first, first + later))
    })?;
    for ((_, row), samples) in rivals.into_iter().zip(samples) {
        row.first_run_seconds = Some(median(samples.iter().map(|sample| sample.0)));
        row.first_ten_runs_seconds = Some(median(samples.iter().map(|sample| sample.1)));
    }
    Ok(())
}

impl Comparison<'_> {
    fn in_words(&self) -> String {
        let time = |seconds: Option<f64>| seconds.map(format::time).unwrap_or_default();
        let cells = |row: &Row| {
            vec![
                row.mode.clone(),
                time(row.first_run_seconds),
                time(row.first_ten_runs_seconds),
                format::time(row.steady_seconds),
                format!("{:.1}%", 100.0 * row.steady_spread),
                time(row.pass_microseconds.map(|microseconds| microseconds / 1e6)),
                row.launches.to_string(),
                self.subject.bits_in_words(row.bits_agree),
                row.speedup.map(|speedup| format!("{speedup:.2}x")).unwrap_or_default(),
            ]
        };
        let headings =
            ["mode", "first run", "first ten", "steady", "spread", "a pass", "launches", "bits", "speed-up"];
        let table = format::table(&headings, 1, self.modes.iter().map(cells));
        format!(
            "{}; medians of {}\n{table}",
            self.subject.in_words(),
            format::count(self.runs as u64, "run", "runs")
        )
    }
}
