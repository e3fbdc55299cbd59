//! What a loop costs the host and the device, without the profiler's overhead.

use foldhash::HashSet;

use super::median;
use crate::causes::{Blame, LONGEST_LAUNCH, blame};
use crate::span::{Cover, Span};
use crate::timeline::Timeline;
use crate::trace::{Call, Profiler, Work};

/// PyTorch's profiler also times every operator, at a cost that its trace does not tell.
/// This much of the host's time is taken to be the program's own.
const PROFILED_SHARE: f64 = 0.75;
/// A loop that is cut is judged in this many parts, and the median taken, so that one hiccup does not count.
const SAMPLES: usize = 9;
/// Fewer waits are a warm-up or a checkpoint, and no habit of the loop.
const FEWEST_WAITS: usize = 3;

/// Launches that the host makes without waiting for the GPU or leaving for long.
#[derive(Clone, Copy)]
pub struct Leg {
    pub launches: f64,
    /// The host's time for them.
    pub host: f64,
    /// The host's time outside CUDA's calls, up to the next leg and without `own_work`.
    pub own_code: f64,
    /// The device's time beyond that of as many of the calibration's kernels. Shorter ones make it negative.
    pub work: f64,
    /// The kernels that do not overlap another, each of which has a gap before it.
    pub in_line: f64,
    /// The host's time from its last launch to the next leg's first.
    pub after: f64,
    /// The part of that in which the host computes for long.
    pub own_work: f64,
    pub ends_in_wait: bool,
    /// The device's work that is left when the next leg starts. A wait for one stream leaves that of the others.
    pub unawaited: f64,
}

/// Some passes of the loop.
pub struct Sample {
    pub passes: f64,
    pub legs: Vec<Leg>,
}

pub struct Loop {
    /// If the loop is not cut, there is one, with a typical pass as its only leg.
    pub samples: Vec<Sample>,
    /// Whether waits or the host's own work keep one graph from holding any number of passes.
    pub is_cut: bool,
    pub span: Span,
}

/// The loop's launches, and the times that legs are measured against.
struct Scene<'a> {
    timeline: &'a Timeline<'a>,
    launches: &'a [&'a Work],
    calls: Cover,
    waits: Cover,
    busy: Cover,
    /// For each launch of a pass, the median time from it to the next where the host waits between them.
    usual_waits: Vec<f64>,
}

impl Loop {
    /// `launches` are whole passes, in the host's order. The error says why they cannot be batched as they are.
    pub fn measure(timeline: &Timeline<'_>, launches: &[&Work], period: usize) -> Result<Self, &'static str> {
        let threads: HashSet<u32> =
            launches.iter().filter_map(|work| Some(timeline.call(work)?.thread)).collect();
        let calls = || timeline.calls().iter().filter(|call| threads.contains(&call.thread));
        let blamed = |blames: &[Blame]| -> Cover {
            let is_guilty = |call: &&Call| blame(timeline, call).is_some_and(|blame| blames.contains(&blame));
            calls().filter(is_guilty).map(|call| call.span).collect()
        };
        let start = |at: usize| timeline.launch(launches[at]).start;
        // The last pass has no end that can be measured.
        let passes = launches.len() / period - 1;
        let pass = |number: usize| Span::new(start(number * period), start((number + 1) * period));
        for (blame, reason) in [
            (
                Blame::ImplicitSync,
                "the loop allocates or frees memory in most passes, which no graph can hold",
            ),
            (Blame::PageableCopy, "the loop copies pageable memory in most passes, which no graph can hold"),
        ] {
            let guilty = blamed(&[blame]);
            if median((0..passes).map(|number| guilty.within(pass(number)))) > 0.0 {
                return Err(reason);
            }
        }

        let mut scene = Scene {
            timeline,
            launches,
            calls: calls().map(|call| call.span).collect(),
            waits: blamed(&[Blame::HostSync, Blame::ImplicitSync, Blame::PageableCopy]),
            busy: timeline.works.iter().map(|work| work.span).collect(),
            usual_waits: Vec::new(),
        };
        let whole = 0..passes * period;
        let usual_wait = |first: usize| {
            let places = (first..whole.end).step_by(period).filter(|&at| scene.waits_after(at));
            median(places.map(|at| scene.after(at).length()))
        };
        scene.usual_waits = (0..period).map(usual_wait).collect();
        let waits = whole.clone().filter(|&at| scene.waits_after(at)).count();
        let absences = whole.clone().filter(|&at| scene.own_work_after(at) > 0.0).count();
        let is_cut = waits >= FEWEST_WAITS || 2 * absences > passes;
        let samples = if is_cut {
            // A sample must be long enough to have its share of the cuts.
            let parts = SAMPLES.min(passes).min((waits.max(absences) / FEWEST_WAITS).max(1));
            let part = |number: usize| passes * number / parts;
            (0..parts).map(|number| scene.sample(part(number), part(number + 1), period)).collect()
        } else {
            let traced = median((0..passes).map(|number| pass(number).length()));
            let outside = median((0..passes).map(|number| scene.outside_calls(pass(number))));
            let (work, in_line) =
                scene.device_time(scene.running(0, launches.len(), f64::MIN), launches.len());
            let (launches, all) = (period as f64, (passes + 1) as f64);
            let leg = Leg {
                launches,
                host: scene.untraced(traced, launches),
                own_code: scene.untraced_code(outside, launches),
                work: work / all,
                in_line: in_line / all,
                after: 0.0,
                own_work: 0.0,
                ends_in_wait: false,
                unawaited: 0.0,
            };
            vec![Sample { passes: 1.0, legs: vec![leg] }]
        };
        Ok(Self { samples, is_cut, span: Span::new(start(0), start(whole.end)) })
    }

    fn legs(&self) -> impl Iterator<Item = &Leg> {
        self.samples.iter().flat_map(|sample| &sample.legs)
    }

    pub fn synchronizes(&self) -> bool {
        self.legs().filter(|leg| leg.ends_in_wait).count() >= FEWEST_WAITS
    }

    pub fn launches_in_leg(&self) -> f64 {
        median(self.legs().map(|leg| leg.launches))
    }

    pub fn host_time_of_launch(&self) -> f64 {
        median(self.legs().map(|leg| leg.host / leg.launches))
    }

    pub fn own_work_in_pass(&self) -> f64 {
        let of = |sample: &Sample| sample.legs.iter().map(|leg| leg.own_work).sum::<f64>() / sample.passes;
        median(self.samples.iter().map(of))
    }
}

impl Scene<'_> {
    fn after(&self, at: usize) -> Span {
        let launch = |at: usize| self.timeline.launch(self.launches[at]);
        Span::new(launch(at).end, launch(at + 1).start)
    }

    fn waits_after(&self, at: usize) -> bool {
        self.waits.within(self.after(at)) > 0.0
    }

    fn outside_calls(&self, span: Span) -> f64 {
        (span.length() - self.calls.within(span)).max(0.0)
    }

    fn own_work_after(&self, at: usize) -> f64 {
        Some(self.outside_calls(self.after(at))).filter(|time| *time > LONGEST_LAUNCH).unwrap_or(0.0)
    }

    /// What `traced` microseconds with this many calls would take without the profiler.
    fn untraced(&self, traced: f64, calls: f64) -> f64 {
        let costs = &self.timeline.costs;
        match self.timeline.trace.profiler {
            Profiler::PyTorch => traced * PROFILED_SHARE,
            // The tracer's share of the time cannot be larger than its share of a bare launch.
            _ => {
                (traced - calls * costs.tracing()).max(traced * (1.0 - costs.tracing() / costs.traced_launch))
            }
        }
    }

    /// The same for the time between calls, where about a third of the tracer's overhead falls.
    fn untraced_code(&self, traced: f64, calls: f64) -> f64 {
        match self.timeline.trace.profiler {
            Profiler::PyTorch => traced * PROFILED_SHARE,
            _ => (traced - calls * self.timeline.costs.tracing() / 3.0).max(0.0),
        }
    }

    /// When the device ran some launches, from `earliest` on.
    fn running(&self, first: usize, end: usize, earliest: f64) -> Span {
        let spans = self.launches[first..end].iter().map(|work| work.span);
        let whole = spans
            .reduce(|a, b| Span::new(a.start.min(b.start), a.end.max(b.end)))
            .unwrap_or(Span::new(earliest, earliest));
        Span::new(whole.start.max(earliest), whole.end.max(earliest))
    }

    /// The `work` and `in_line` of this many launches that ran in `whole`. Copies and fills among them stay in a graph,
    /// and kernels that overlap now will overlap there.
    fn device_time(&self, whole: Span, launches: usize) -> (f64, f64) {
        let before = |time: f64| self.busy.spans.partition_point(|span| span.end < time);
        let in_line = (before(whole.end) + 1).saturating_sub(before(whole.start)).min(launches) as f64;
        let costs = &self.timeline.costs;
        // Even an empty kernel takes about half as long in a graph as the calibration's.
        let least = -in_line * costs.node / 2.0;
        ((self.busy.within(whole) - in_line * costs.traced_kernel).max(least), in_line)
    }

    fn sample(&self, first_pass: usize, end_pass: usize, period: usize) -> Sample {
        let (mut legs, mut first, end) = (Vec::new(), first_pass * period, end_pass * period);
        let mut ran = self.running(first.saturating_sub(period), first, f64::MIN);
        for last in first_pass * period..end {
            let (ends_in_wait, own_work) = (self.waits_after(last), self.own_work_after(last));
            if !ends_in_wait && own_work == 0.0 && last + 1 < end {
                continue;
            }
            let (after, launches) = (self.after(last), (last + 1 - first) as f64);
            let span = Span::new(self.timeline.launch(self.launches[first]).start, after.start);
            let without_stalls =
                |span: Span| (span.length() - self.timeline.profiler_stalls.within(span)).max(0.0);
            // Where legs overlap on the device, each moment counts for the first.
            ran = self.running(first, last + 1, ran.end);
            let (work, in_line) = self.device_time(ran, last + 1 - first);
            let outside = self.outside_calls(span) + self.outside_calls(after) - own_work;
            let calls = launches + f64::from(ends_in_wait);
            // A wait lasts as long as the GPU needs, with or without a profiler.
            let tracing = self.timeline.costs.tracing().min(after.length() / 4.0) * f64::from(ends_in_wait);
            // A wait that is far longer than usual, with no work to show for it, was for another process.
            let longest =
                if ends_in_wait { 2.0 * self.usual_waits[last % period] + work + own_work } else { f64::MAX };
            legs.push(Leg {
                launches,
                host: self.untraced(without_stalls(span), launches),
                own_code: self.untraced_code(outside, calls),
                work,
                in_line,
                after: (without_stalls(after).min(longest) - tracing).max(0.0),
                own_work,
                ends_in_wait,
                unawaited: self.busy.within(Span::new(after.end, ran.end.max(after.end))),
            });
            first = last + 1;
        }
        Sample { passes: (end_pass - first_pass) as f64, legs }
    }
}
