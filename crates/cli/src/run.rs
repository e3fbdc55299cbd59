//! `graphlaunch run`.

use std::time::Instant;

use graphlaunch::{Buffer, LoopStats, Report, Untyped};
use graphlaunch_ir::{Number, ScalarType};
use serde::Serialize;

use crate::failure::Result;
use crate::job::{Job, Origin};
use crate::{Status, console, format};

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    origin: Origin,
    mode: String,
    launches: u64,
    kernels: u64,
    loops: Vec<Loop>,
    compile_seconds: f64,
    run_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    report: Option<Vec<Note>>,
}

#[derive(Serialize)]
struct Loop {
    site: String,
    passes: u64,
    stopped: bool,
}

#[derive(Serialize)]
pub struct Note {
    topic: String,
    text: String,
}

impl Note {
    pub fn all_of(report: &Report) -> Vec<Self> {
        report.notes().map(|(topic, text)| Self { topic: topic.into(), text: text.into() }).collect()
    }
}

impl From<&LoopStats> for Loop {
    fn from(stats: &LoopStats) -> Self {
        Self { site: stats.site().into(), passes: stats.passes(), stopped: stats.stopped() }
    }
}

pub fn run(job: &Job<'_>, wants_report: bool) -> Result<Status> {
    let started = Instant::now();
    let mut executable = job
        .graph()
        .compile_with(&job.arguments.options(job.arguments.mode.unwrap_or_default()).interruptible(true))?;
    let compiled = Instant::now();
    let stats = job.run(&mut executable)?;
    let run_seconds = compiled.elapsed().as_secs_f64();
    job.write_outputs()?;

    let loops = executable.loops()?;
    for exhausted in loops.iter().filter(|stats| stats.exhausted()) {
        console::remark(
            "warning",
            format_args!("the loop at {} made all its passes; its flag did not stop it", exhausted.site()),
        );
    }
    let report = wants_report.then(|| executable.report());

    let outcome = Outcome {
        origin: job.origin(),
        mode: executable.mode().to_string(),
        launches: stats.launches(),
        kernels: stats.kernels(),
        loops: loops.iter().map(Loop::from).collect(),
        compile_seconds: (compiled - started).as_secs_f64(),
        run_seconds,
        report: report.as_ref().map(Note::all_of),
    };
    let mut parts: Vec<String> = report.iter().map(ToString::to_string).collect();
    if !console::wants_json() {
        console::remark("done", outcome.in_words());
        if job.arguments.output.is_empty() {
            parts.push(summary(results(job))?);
        }
    }
    console::result(&outcome, || parts.join("\n"))?;
    Ok(Status::Done)
}

impl Outcome {
    fn in_words(&self) -> String {
        let (kernels, launches) = (
            format::count(self.kernels, "kernel", "kernels"),
            format::count(self.launches, "launch", "launches"),
        );
        // Captured kernels are not counted, and two zeros would say that nothing ran.
        let counts = if self.kernels == 0 { String::new() } else { format!("{kernels} in {launches}, ") };
        format!(
            "{counts}mode {}, in {} on {}",
            self.mode,
            format::time(self.compile_seconds + self.run_seconds),
            self.origin.place(),
        )
    }
}

/// The outputs or, if none is marked, each buffer that has a value.
fn results<'a>(job: &'a Job<'_>) -> impl Iterator<Item = (&'a str, &'a Buffer<Untyped>)> {
    let outputs: Vec<&str> = job.plan.outputs().collect();
    job.plan.buffers().filter(move |(name, buffer)| {
        (outputs.is_empty() || outputs.contains(name)) && !buffer.is_temporary()
    })
}

/// A line for each of `buffers`.
pub fn summary<'a>(buffers: impl Iterator<Item = (&'a str, &'a Buffer<Untyped>)>) -> Result<String> {
    let rows = buffers.map(|(name, buffer)| {
        let mut row = vec![name.into(), format!("{}{:?}", buffer.element_type(), buffer.shape())];
        row.extend(statistics(buffer)?);
        Ok(row)
    });
    Ok(format::table(&["buffer", "type", "min", "mean", "max", "NaNs"], 2, rows.collect::<Result<Vec<_>>>()?))
}

/// The least, the mean and the greatest of the elements that are numbers, and how many are not.
fn statistics(buffer: &Buffer<Untyped>) -> Result<[String; 4]> {
    let Some(ty) = ScalarType::from_name(&buffer.element_type().to_string()) else {
        return Ok(Default::default());
    };
    let is_less = |one: Number, other: Number| match (one, other) {
        (Number::Int(one), Number::Int(other)) => one < other,
        _ => one.as_real() < other.as_real(),
    };
    let (mut extremes, mut sum, mut count) = (None, 0.0, 0);
    for bytes in buffer.to_bytes()?.chunks_exact(ty.size()) {
        let number = Number::from_bytes(bytes, ty);
        if !number.as_real().is_nan() {
            let [least, most] = extremes.get_or_insert([number; 2]);
            *least = if is_less(number, *least) { number } else { *least };
            *most = if is_less(*most, number) { number } else { *most };
            (sum, count) = (sum + number.as_real(), count + 1);
        }
    }
    let show = |number| if let Number::Real(real) = number { format::real(real) } else { number.to_string() };
    let [least, mean, most] = extremes
        .map(|[least, most]| [least, Number::Real(sum / count as f64), most].map(show))
        .unwrap_or_default();
    Ok([
        least,
        mean,
        most,
        if count < buffer.len() { (buffer.len() - count).to_string() } else { String::new() },
    ])
}
