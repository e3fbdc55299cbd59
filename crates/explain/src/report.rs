//! The answer as data. Its serialised keys are a promise to scripts: see `docs/explain.md`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::causes::{self, Finding, Idle};
use crate::gaps::{self, IdleGap};
use crate::notes::{notes, unanswered};
use crate::predict::{Prediction, predict};
use crate::span::Span;
use crate::timeline::Timeline;
use crate::trace::Trace;
use crate::tried::Tried;
use crate::units::{hundredths, seconds};
use graphlaunch_names::readable;

/// What a trace shows. It serialises as the JSON report.
///
/// Findings cover every process and GPU. The rest is about the pair that launched most.
#[derive(Debug, Serialize)]
pub struct Report<'a> {
    pub(crate) device: Option<String>,
    pub(crate) driver_version: Option<String>,
    pub(crate) runtime_version: Option<String>,
    pub(crate) startup_seconds: f64,
    pub(crate) steady_seconds: f64,
    pub(crate) findings: Vec<Finding>,
    pub(crate) prediction: Option<Prediction>,
    /// Why there is no prediction.
    pub(crate) no_prediction: Option<&'static str>,
    pub(crate) tried: Option<Tried>,
    pub(crate) idle_gaps: Vec<IdleGap<'a>>,
    pub(crate) kernel_totals: Vec<KernelTotal<'a>>,
    pub(crate) kernels: Vec<KernelShape<'a>>,
    pub(crate) notes: Vec<String>,
    pub(crate) unanswered: Vec<String>,
    #[serde(skip)]
    pub(crate) steady: Steady,
    /// The pairs of a process and a GPU.
    #[serde(skip)]
    pub(crate) timelines: usize,
    #[serde(skip)]
    pub(crate) trace: &'a Trace,
}

#[derive(Debug, Default)]
pub struct Steady {
    pub process: u32,
    pub device: u32,
    pub span: Span,
    pub kernels: usize,
    pub others: usize,
    /// The time in which a kernel ran.
    pub busy: f64,
}

/// The launches of one kernel, whatever their shapes.
#[derive(Debug, Serialize)]
pub struct KernelTotal<'a> {
    pub name: &'a str,
    pub launches: usize,
    pub seconds: f64,
}

/// The launches of one kernel with one shape.
#[derive(Debug, Serialize)]
pub struct KernelShape<'a> {
    /// When the longest of them ran.
    #[serde(skip)]
    pub longest: Span,
    pub name: &'a str,
    pub launches: usize,
    pub seconds: f64,
    pub blocks: u64,
    pub threads: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    pub blocks_per_multiprocessor: Option<u32>,
    pub limiter: Option<String>,
    pub waves: Option<f64>,
}

impl<'a> Report<'a> {
    /// Explains a trace.
    pub fn new(trace: &'a Trace) -> Self {
        let timelines: Vec<_> =
            Timeline::all(trace).into_iter().map(|line| (Idle::of(&line), line)).collect();
        let mut findings: Vec<_> =
            timelines.iter().flat_map(|(idle, line)| causes::find(line, idle)).collect();
        findings.sort_by(|a, b| b.lost_seconds.total_cmp(&a.lost_seconds));
        let main = timelines.iter().max_by_key(|(_, line)| line.works.len()).map(|(idle, line)| (line, idle));
        let line = main.map(|(line, _)| line);
        let device = line.map(|line| &line.device).or(trace.devices.first());
        let release = |version: u32| format!("{}.{}", version / 1000, version % 1000 / 10);
        let steady = line.map(steady).unwrap_or_default();
        let (prediction, kernels) = (line.map(predict), line.map(kernel_shapes).unwrap_or_default());
        Self {
            device: device.map(|device| readable(&device.name)).filter(|name| !name.is_empty()),
            driver_version: trace.driver_version.map(release),
            runtime_version: trace.runtime_version.map(release),
            startup_seconds: seconds(line.map_or(0.0, |line| line.start_up().length())),
            steady_seconds: seconds(steady.span.length()),
            findings,
            no_prediction: prediction
                .as_ref()
                .map_or(Some("the trace has no GPU work"), |made| made.as_ref().err().copied()),
            prediction: prediction.and_then(Result::ok),
            tried: None,
            idle_gaps: line.map(gaps::longest).unwrap_or_default(),
            kernel_totals: kernel_totals(&kernels),
            kernels,
            notes: notes(trace, main),
            unanswered: line.map(unanswered).unwrap_or_default(),
            steady,
            timelines: timelines.len(),
            trace,
        }
    }

    /// Whether the program did any work on a GPU.
    pub fn has_work(&self) -> bool {
        self.timelines > 0
    }

    /// Whether the prediction is for `accelerate --skip-waits`.
    pub fn skips_waits(&self) -> bool {
        self.prediction.as_ref().is_some_and(|prediction| prediction.accelerated.skip_waits)
    }

    /// Adds the shortest times of the whole program, of `runs` plain runs and as many under `accelerate`.
    pub fn add_trial(&mut self, runs: usize, plain: Duration, accelerated: Duration) {
        let times = [plain, accelerated].map(|time| time.as_secs_f64() * 1e6);
        self.tried = Some(Tried::new(runs, times, self.prediction.as_ref()));
    }
}

fn steady(timeline: &Timeline<'_>) -> Steady {
    let (span, kernels) = (timeline.steady_span, timeline.steady_kernels().count());
    Steady {
        process: timeline.process,
        device: timeline.device.id,
        span,
        kernels,
        others: timeline.steady.len() - kernels,
        busy: timeline.kernels.within(span),
    }
}

/// Most time first.
fn kernel_totals<'a>(shapes: &[KernelShape<'a>]) -> Vec<KernelTotal<'a>> {
    let mut totals = BTreeMap::new();
    for shape in shapes {
        let total =
            totals.entry(shape.name).or_insert(KernelTotal { name: shape.name, launches: 0, seconds: 0.0 });
        (total.launches, total.seconds) =
            (total.launches + shape.launches, seconds((total.seconds + shape.seconds) * 1e6));
    }
    let mut totals: Vec<_> = totals.into_values().collect();
    totals.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    totals
}

/// Most time first.
fn kernel_shapes<'a>(timeline: &Timeline<'a>) -> Vec<KernelShape<'a>> {
    let mut totals = BTreeMap::new();
    for work in timeline.works {
        let Some(shape) = work.shape() else { continue };
        let (longest, launches, time) = totals.entry((work.name, shape)).or_insert((work, 0, 0.0));
        if work.span.length() > longest.span.length() {
            *longest = work;
        }
        (*launches, *time) = (*launches + 1, *time + work.span.length());
    }
    let totals = totals.into_iter().map(|((name, shape), (work, launches, time))| {
        let occupancy = timeline.occupancy(shape);
        KernelShape {
            longest: work.span,
            name: timeline.trace.name(name),
            launches,
            seconds: seconds(time),
            blocks: shape.blocks,
            threads: shape.threads,
            registers: shape.registers,
            shared_bytes: shape.shared,
            blocks_per_multiprocessor: occupancy.map(|found| found.blocks_per_multiprocessor),
            limiter: occupancy.map(|found| found.limiter.to_string()),
            waves: timeline.waves(work).map(hundredths),
        }
    });
    let mut totals: Vec<_> = totals.collect();
    totals.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then(a.name.cmp(b.name)));
    totals
}
