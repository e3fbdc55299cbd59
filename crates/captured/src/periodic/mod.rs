//! Batches a loop that is known only as a function that queues step `i`: the C library's central call.
//!
//! Unlike a captured step of a `Graph`, a whole batch is one capture, the function gets
//! each step's true number, and nothing outlives the call.
//!
//! By default the function is called for [every step](every_step). This file has the other way, which a caller must
//! ask for: a few periods are compared, and one batch is replayed for all.

mod every_step;
mod faults;
mod flagged;
mod samples;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use graphlaunch_cuda::BatchStream;
use graphlaunch_ir::{MAX_NODES, captured};
use graphlaunch_model::{Batching, Demand, PassShape, choose_batching};
use graphlaunch_runtime::backend::{self, BackendError, Capture, Failure, Node, Task, Work};
use graphlaunch_runtime::{Context, try_out};

use self::every_step::EveryStep;
use crate::compare::{changed, repeats};
use crate::{Error, Result};

/// Beginning and ending a capture costs more than a small period does.
const PERIODS_IN_A_CAPTURE: usize = 16;

/// How it is known what each step queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PeriodCheck {
    /// The function is called for each.
    #[default]
    EveryStep,
    /// A few periods, at which loops tend to behave differently, are compared with the first.
    Sample,
    /// The period is taken on trust.
    Off,
}

/// A loop whose steps queue the same kinds of work every `period` steps.
#[derive(Clone, Copy, Debug, Default)]
pub struct PeriodicLoop {
    /// The number of steps.
    pub steps: u64,
    /// The steps after which the work repeats.
    pub period: u64,
    /// The steps between two pauses for the host, if it has work.
    pub pause_every: Option<u64>,
    /// The steps in a graph. With it no measurement has a say, so all ranks act alike.
    pub batch: Option<u64>,
    /// How the period is checked.
    pub check: PeriodCheck,
    /// The address of a 32-bit flag. The loop ends after the first step that leaves it set.
    pub flag: Option<u64>,
}

/// Queues the step with this number. It does not panic.
pub type Enqueue = Arc<dyn Fn(u64) -> Result<(), String> + Send + Sync>;

/// Host work after this many steps. A break ends the loop.
pub type Pause<'a> = &'a mut dyn FnMut(u64) -> Result<ControlFlow<()>, String>;

/// Says which of these steps cannot be captured, and why, if one cannot.
type FindFault<'a> = &'a dyn Fn(Range<u64>) -> Option<String>;

impl PeriodicLoop {
    /// Queues the loop on `stream`, and gives the number of its steps. It waits for the stream only before each pause,
    /// and for a flag. Without `use_graphs` it only calls `enqueue` for each step. The period must not be 0.
    ///
    /// # Safety
    /// `batches` must be the same stream. The flag and all that the steps touch must stay alive until they have run.
    pub unsafe fn run(
        &self,
        context: &Context,
        (stream, batches): (Arc<dyn backend::Stream>, &BatchStream),
        use_graphs: bool,
        enqueue: Enqueue,
        pause: Pause<'_>,
    ) -> Result<u64> {
        let is_captured = stream.is_capturing();
        if is_captured && (self.pause_every.is_some() || self.flag.is_some()) {
            return Err(Error::Input(
                "the stream is being captured, so the loop cannot wait for it to do host work or to read a flag".into(),
            ));
        }
        let use_graphs = use_graphs && !is_captured;
        let replays = use_graphs && self.check != PeriodCheck::EveryStep && self.steps / self.period >= 2;
        let again = enqueue.clone();
        let find_fault = |steps| faults::capture(batches, &again, steps).ok()?.batch.err();
        match self.flag {
            // SAFETY: the caller's promise is passed on.
            None if replays => unsafe { self.replay(context, stream, enqueue, &find_fault, pause) },
            None => {
                let mut every_step = EveryStep::new(self, batches, &enqueue, use_graphs);
                // SAFETY: the caller's promise is passed on.
                self.in_stretches(&*stream, pause, |steps| unsafe { every_step.queue(steps) }.map(|()| None))
            }
            Some(flag) if replays && self.pause_every.is_none() && self.period <= flagged::LONGEST_PERIOD => {
                Runner::new(self, context, stream, enqueue, &find_fault)?.run_until(flag)
            }
            // The function must not be called for a step that does not run, so the host cannot go ahead.
            Some(flag) => self.in_stretches(&*stream, pause, |steps| {
                for step in steps {
                    enqueue(step).map_err(Error::Other)?;
                    // SAFETY: the caller vouches for the flag.
                    if unsafe { batches.read_flag(flag) }? != 0 {
                        return Ok(Some(step + 1));
                    }
                }
                Ok(None)
            }),
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn replay(
        &self,
        context: &Context,
        stream: Arc<dyn backend::Stream>,
        enqueue: Enqueue,
        find_fault: FindFault<'_>,
        pause: Pause<'_>,
    ) -> Result<u64> {
        let mut runner = Runner::new(self, context, stream.clone(), enqueue, find_fault)?;
        self.in_stretches(&*stream, pause, |steps| {
            let times = (self.steps - steps.start) / self.stride();
            runner.queue(steps, times).map(|()| None)
        })
    }

    fn stride(&self) -> u64 {
        self.pause_every.unwrap_or(u64::MAX).max(1)
    }

    /// Calls `queue` for the steps between two pauses. If that gives a number, the loop has ended after so many steps.
    fn in_stretches(
        &self,
        stream: &dyn backend::Stream,
        pause: Pause<'_>,
        mut queue: impl FnMut(Range<u64>) -> Result<Option<u64>>,
    ) -> Result<u64> {
        let mut done = 0;
        while done < self.steps {
            let end = self.steps.min(done.saturating_add(self.stride()));
            if let Some(steps) = queue(done..end)? {
                return Ok(steps);
            }
            done = end;
            if self.pause_every.is_some() && done % self.stride() == 0 {
                stream.synchronize()?;
                if pause(done).map_err(Error::Other)?.is_break() {
                    break;
                }
            }
        }
        Ok(done)
    }
}

struct Runner<'a> {
    of: &'a PeriodicLoop,
    context: &'a Context,
    stream: Arc<dyn backend::Stream>,
    enqueue: Enqueue,
    find_fault: FindFault<'a>,
    /// What the first period queues.
    first: captured::Graph,
    /// By their number of periods. The driver lets those in flight finish when they are dropped.
    graphs: BTreeMap<u64, Box<dyn backend::Graph>>,
    /// By the number of periods to run.
    choices: BTreeMap<u64, Batching>,
}

impl<'a> Runner<'a> {
    /// Checks the period. The loop must have at least two.
    fn new(
        of: &'a PeriodicLoop,
        context: &'a Context,
        stream: Arc<dyn backend::Stream>,
        enqueue: Enqueue,
        find_fault: FindFault<'a>,
    ) -> Result<Self> {
        let (first, graphs, choices) = Default::default();
        let mut runner = Self { of, context, stream, enqueue, find_fault, first, graphs, choices };
        runner.first = runner.inspect(0, 0)?;
        if of.check == PeriodCheck::Sample {
            runner.check_period()?;
        }
        Ok(runner)
    }

    fn capture(&self, steps: impl Iterator<Item = u64> + Clone + Send + Sync + 'static) -> Capture {
        let enqueue = self.enqueue.clone();
        let code = move || {
            steps
                .clone()
                .try_for_each(|step| enqueue(step))
                .map_err(|cause| BackendError::new(Failure::Foreign, cause))
        };
        Capture { stream: self.stream.clone(), enqueue: Arc::new(code) }
    }

    fn steps_of(&self, period: u64) -> Range<u64> {
        period * self.of.period..(period + 1) * self.of.period
    }

    /// The error for `steps`, which failed under capture when `ran` steps had run. The back end's own words are for
    /// a `Graph`, so the steps are captured once more, to find the call at fault.
    fn explain(&self, error: BackendError, steps: Range<u64>, ran: u64) -> Error {
        let fault = (error.kind == Failure::Foreign).then(|| (self.find_fault)(steps.clone())).flatten();
        let message = match fault {
            Some(fault) => format!("{fault}. {ran} steps have run"),
            None => format!("capturing {}: {error}", in_words(&steps)),
        };
        BackendError { message, ..error }.into()
    }

    /// What `period` queues.
    fn inspect(&self, period: u64, ran: u64) -> Result<captured::Graph> {
        let steps = self.steps_of(period);
        try_out(&**self.context.backend(), &self.capture(steps.clone()))
            .map_err(|error| self.explain(error, steps, ran))
    }

    /// How `period` differs from the first, if it does.
    fn difference(&self, period: u64, ran: u64) -> Result<Option<String>> {
        let (steps, first_steps) = (in_words(&self.steps_of(period)), in_words(&self.steps_of(0)));
        Ok(changed(&self.first, &self.inspect(period, ran)?)
            .map(|change| format!("from {first_steps} to {steps}, {change}")))
    }

    fn check_period(&self) -> Result<()> {
        let PeriodicLoop { steps, period, .. } = *self.of;
        for some in Vec::from_iter(samples::periods(steps, period)).chunks(PERIODS_IN_A_CAPTURE) {
            let look = self.all_repeat_the_first(some);
            if matches!(look, Ok(true)) {
                continue;
            }
            if let Some(difference) = some.iter().find_map(|other| self.difference(*other, 0).transpose()) {
                return Err(Error::Input(format!(
                    "the steps do not repeat with a period of {period}: {}. No step has run. \
                     State the true period, or keep what changes in device memory",
                    difference?
                )));
            }
            look?;
        }
        Ok(())
    }

    /// A quick look at several periods in one capture. It cannot say what differs, or what failed.
    fn all_repeat_the_first(&self, periods: &[u64]) -> Result<bool> {
        let steps: Vec<Range<u64>> = periods.iter().map(|period| self.steps_of(*period)).collect();
        let all = try_out(&**self.context.backend(), &self.capture(steps.into_iter().flatten()))?;
        Ok(repeats(&all, &self.first, periods.len()))
    }

    fn choose(&mut self, periods: u64, times: u64) -> Batching {
        let nodes = self.first.all_work().len().max(1) as u64;
        if let Some(batch) = self.of.batch {
            let size = batch.div_ceil(self.of.period).min(MAX_NODES / nodes).min(periods).max(1);
            return Batching { batches: vec![(size, periods / size)], plain: periods % size };
        }
        let choose = || {
            let shape = PassShape {
                nodes,
                operands: nodes,
                depth: nodes,
                lanes: 1,
                indexed: 0,
                period: 1,
                relaxed: false,
            };
            let built: Vec<u64> = self.graphs.keys().copied().collect();
            let demand = Demand { passes: periods, times: times.max(1), same_count: true, built: &built };
            let batching = choose_batching(self.context.costs(), &shape, &demand);
            graphlaunch_log::debug!("batch: {periods} periods of {nodes} nodes run as {batching:?}");
            batching
        };
        self.choices.entry(periods).or_insert_with(choose).clone()
    }

    /// Queues `steps`, a stretch that will come `times` times. Graphs hold whole periods, so they suit any stretch.
    fn queue(&mut self, steps: Range<u64>, times: u64) -> Result<()> {
        let period = self.of.period;
        let first_period = steps.start.div_ceil(period);
        let mut batches = self.choose((steps.end / period).saturating_sub(first_period), times).batches;
        batches.retain(|(_, replays)| *replays > 0);
        if batches.is_empty() {
            return self.queue_plainly(steps);
        }
        if steps.start > 0
            && self.of.check != PeriodCheck::Off
            && let Some(difference) = self.difference(first_period, steps.start)?
        {
            return Err(Error::Input(format!(
                "the steps changed after the host's work: {difference}. {} steps have run. \
                 Keep what the host changes in device memory",
                steps.start
            )));
        }
        let (mut next, stream) = (first_period * period, self.stream.clone());
        self.queue_plainly(steps.start..next)?;
        for (size, replays) in batches {
            let graph = self.graph_of(size, next)?;
            // SAFETY: whoever runs the loop keeps alive all that its steps touch.
            (0..replays).try_for_each(|_| unsafe { graph.replay(&*stream) })?;
            next += size * replays * period;
        }
        self.queue_plainly(next..steps.end)
    }

    /// The graph of `size` periods, which is captured from step `next` on if there is none yet.
    fn graph_of(&mut self, size: u64, next: u64) -> Result<&mut Box<dyn backend::Graph>> {
        let steps = next..next + size * self.of.period;
        let graph = match self.graphs.remove(&size) {
            Some(graph) => graph,
            None => {
                let task =
                    Task::new(Work::Capture(self.capture(steps.clone())), format!("after {next} steps"));
                let built = self.context.backend().instantiate(&[Node::new(task, [])]);
                built.map_err(|error| self.explain(error, steps, next))?
            }
        };
        Ok(self.graphs.entry(size).or_insert(graph))
    }

    fn queue_plainly(&self, mut steps: Range<u64>) -> Result<()> {
        steps.try_for_each(|step| (self.enqueue)(step)).map_err(Error::Other)
    }
}

fn in_words(steps: &Range<u64>) -> String {
    match steps.end - steps.start {
        1 => format!("step {}", steps.start),
        _ => format!("steps {}-{}", steps.start, steps.end - 1),
    }
}
