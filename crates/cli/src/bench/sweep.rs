//! Measured against predicted time over batch sizes, creation counted.

use std::time::Duration;

use graphlaunch::{Mode, Options};
use serde::Serialize;

use super::{Bench, Subject, interleave, median, plot, spread};
use crate::arguments::BenchArguments;
use crate::failure::{Failure, Result};
use crate::{console, format};

const SIZES: [u64; 14] = [1, 2, 4, 5, 10, 20, 25, 50, 100, 200, 250, 500, 1000, 2000];

#[derive(Serialize)]
pub struct Sweep<'a> {
    #[serde(flatten)]
    pub(super) subject: &'a Subject,
    runs: usize,
    step_microseconds: f64,
    pub plain: Point,
    pub auto: Point,
    pub batches: Vec<Point>,
    // The simulator's timings allow none of these conclusions.
    best_batch: Option<u64>,
    auto_over_best: Option<f64>,
    auto_prediction_error: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Point {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<u64>,
    pub measured_seconds: f64,
    spread: f64,
    pub predicted_seconds: Option<f64>,
    launches: u64,
    bits_agree: bool,
}

/// Measures, prints and draws. Gives whether every size had mode plain's bits.
pub fn sweep(bench: &Bench<'_>, arguments: &BenchArguments) -> Result<bool> {
    let mode = arguments.job.mode.unwrap_or_default();
    let Some(passes) = bench.subject.passes.filter(|_| mode != Mode::Plain) else {
        return Err(Failure::input("a sweep needs a plan with a `repeat`, and a mode other than plain"));
    };
    let own_choice = arguments.job.options(mode);
    let step_time = step_time(bench, &own_choice)?;
    let sizes = SIZES.into_iter().filter(|size| *size <= passes);
    let rivals = sizes.map(|size| (own_choice.clone().batch(size), Some(size)));
    let rivals =
        [(arguments.job.options(Mode::Plain), None), (own_choice.clone(), None)].into_iter().chain(rivals);
    let rivals = rivals.map(|(options, batch)| (options, Point { batch, ..Point::default() }));
    let mut rivals: Vec<(Options, Point)> = rivals.collect();

    // A first round warms up, checks the bits, and shows how many more can be afforded.
    let trial = interleave(&mut rivals, 1, |(options, point), _| {
        let predicted = bench.job.graph().compile_with(&options.clone().wait(false))?.predict(step_time);
        let (seconds, stats, _) = bench.time_first_run(options)?;
        point.predicted_seconds = predicted.map(|time| time.as_secs_f64());
        (point.launches, point.bits_agree) = (stats.launches(), bench.is_right()?);
        Ok(seconds)
    })?;
    let affordable = if bench.is_simulated() { 3 } else { affordable_runs(median(trial.concat())) };
    let runs = arguments.runs.map_or(affordable, |runs| runs as usize);
    let samples = interleave(&mut rivals, runs, |(options, _), _| Ok(bench.time_first_run(options)?.0))?;
    let points = rivals.into_iter().zip(samples).map(|((_, point), samples)| Point {
        spread: spread(&samples),
        measured_seconds: median(samples),
        ..point
    });

    let sweep = Sweep::new(&bench.subject, runs, step_time, points.collect());
    if let Some(path) = &arguments.plot {
        plot::write(path, &sweep)?;
    }
    console::result(&sweep, || sweep.in_words())?;
    Ok(sweep.points().all(|(_, point)| point.bits_agree))
}

/// The time of one kernel inside a graph that is built already.
fn step_time(bench: &Bench<'_>, options: &Options) -> Result<Duration> {
    let (mut executable, stats) = bench.warmed_up(options)?;
    let mut samples = vec![bench.time_run(&mut executable)?.0];
    for _ in 1..if bench.is_simulated() { 1 } else { affordable_runs(samples[0]) } {
        samples.push(bench.time_run(&mut executable)?.0);
    }
    let steps = Some(stats.kernels()).filter(|kernels| *kernels > 0).or(bench.subject.passes).unwrap_or(1);
    Ok(Duration::from_secs_f64(median(samples) / steps as f64))
}

/// Short runs are noisy and cheap, so they get about 30 ms between them.
fn affordable_runs(seconds: f64) -> usize {
    let least = if seconds < 0.05 { 9 } else { 3 };
    ((0.03 / seconds) as usize).clamp(least, 101)
}

impl Point {
    fn prediction_error(&self) -> Option<f64> {
        Some(self.predicted_seconds? / self.measured_seconds - 1.0)
    }
}

impl<'a> Sweep<'a> {
    /// `points` has mode plain, the model's choice, and then each size.
    pub(super) fn new(
        subject: &'a Subject,
        runs: usize,
        step_time: Duration,
        mut points: Vec<Point>,
    ) -> Self {
        let (plain, auto) = (points.remove(0), points.remove(0));
        let best = points.iter().min_by(|one, other| one.measured_seconds.total_cmp(&other.measured_seconds));
        let best = best.filter(|_| !subject.origin.simulated);
        Self {
            subject,
            runs,
            step_microseconds: step_time.as_secs_f64() * 1e6,
            best_batch: best.and_then(|best| best.batch),
            auto_over_best: best
                .map(|best| auto.measured_seconds / best.measured_seconds.min(plain.measured_seconds)),
            auto_prediction_error: best.and(auto.prediction_error()),
            plain,
            auto,
            batches: points,
        }
    }

    fn points(&self) -> impl Iterator<Item = (String, &Point)> {
        let sizes = self.batches.iter().map(|point| (point.batch.unwrap_or_default().to_string(), point));
        [("plain".into(), &self.plain)].into_iter().chain(sizes).chain([("auto".into(), &self.auto)])
    }

    fn in_words(&self) -> String {
        let percent = |error: f64| format!("{:+.1}%", 100.0 * error);
        let cells = |(name, point): (String, &Point)| {
            let error = point.prediction_error().filter(|_| !self.subject.origin.simulated);
            vec![
                name,
                format::time(point.measured_seconds),
                format!("{:.1}%", 100.0 * point.spread),
                point.predicted_seconds.map(format::time).unwrap_or_default(),
                error.map(percent).unwrap_or_default(),
                point.launches.to_string(),
                self.subject.bits_in_words(point.bits_agree),
            ]
        };
        let headings = ["batch", "measured", "spread", "predicted", "error", "launches", "bits"];
        let mut text = format!(
            "{}; compile and one run, medians of {}\n{}",
            self.subject.in_words(),
            self.runs,
            format::table(&headings, 1, self.points().map(cells))
        );
        if let Some((batch, ratio)) = self.best_batch.zip(self.auto_over_best) {
            text += &format!(
                "The best batch is {batch}. Auto takes {ratio:.3} times as long as the best of the rest"
            );
            text.extend(
                self.auto_prediction_error
                    .map(|error| format!(", and its prediction is off by {}", percent(error))),
            );
            text += ".\n";
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Origin;

    #[test]
    fn auto_is_judged_against_the_best_of_the_rest() {
        let conclusions = |plain: f64, simulated: bool| {
            let origin = Origin { device: String::new(), device_name: String::new(), simulated };
            let subject = Subject { origin, kernels: 10, passes: Some(10), varies: Default::default() };
            let points = [(None, plain), (None, 2.0), (Some(1), 8.0), (Some(2), 1.0), (Some(4), 4.0)].map(
                |(batch, measured_seconds)| Point {
                    batch,
                    measured_seconds,
                    predicted_seconds: Some(1.5),
                    ..Point::default()
                },
            );
            let sweep = Sweep::new(&subject, 1, Duration::ZERO, points.into());
            (sweep.best_batch, sweep.auto_over_best, sweep.auto_prediction_error)
        };
        assert_eq!(conclusions(9.0, false), (Some(2), Some(2.0), Some(-0.25)));
        assert_eq!(conclusions(0.5, false), (Some(2), Some(4.0), Some(-0.25)));
        assert_eq!(conclusions(9.0, true), (None, None, None));
    }
}
