//! Batches a loop that is known only as a function that queues step `i`: the C library's central call.
//!
//! Unlike a captured step of a `Graph`, a whole batch is one capture, the function gets
//! each step's true number, and nothing outlives the call.

mod samples;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use graphlaunch_ir::{MAX_NODES, captured};
use graphlaunch_model::{Batching, Demand, PassShape, choose_batching};
use graphlaunch_runtime::backend::{self, BackendError, Capture, Failure, Node, Task, Work};
use graphlaunch_runtime::{Context, try_out};

use crate::compare::{changed, repeats};
use crate::{Error, Result};

/// Beginning and ending a capture costs more than a small period does.
const PERIODS_IN_A_CAPTURE: usize = 16;

/// Which periods are compared with the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PeriodCheck {
    /// A few periods at which loops tend to behave differently.
    #[default]
    Sample,
    /// Every one.
    All,
    /// None.
    Off,
}

/// A loop whose steps queue the same work every `period` steps.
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
}

/// Queues the step with this number. It does not panic.
pub type Enqueue = Arc<dyn Fn(u64) -> Result<(), String> + Send + Sync>;

/// Host work after this many steps. A break ends the loop.
pub type Pause<'a> = &'a mut dyn FnMut(u64) -> Result<ControlFlow<()>, String>;

impl PeriodicLoop {
    /// Queues the loop on `stream`, and waits for that only before each pause. Without `use_graphs` it only calls
    /// `enqueue` for each step. The period must not be 0.
    ///
    /// # Safety
    /// All that the steps touch must stay alive until they have run.
    pub unsafe fn run(
        &self,
        context: &Context,
        stream: Arc<dyn backend::Stream>,
        use_graphs: bool,
        enqueue: Enqueue,
        pause: Pause<'_>,
    ) -> Result<()> {
        let is_captured = stream.is_capturing();
        if is_captured && self.pause_every.is_some() {
            return Err(Error::Input(
                "the stream is being captured, so the loop cannot wait for it to do host work".into(),
            ));
        }
        let mut runner = Runner {
            of: self,
            context,
            stream,
            enqueue,
            first: None,
            graphs: BTreeMap::new(),
            choices: BTreeMap::new(),
        };
        if !is_captured && use_graphs && self.steps / self.period >= 2 {
            runner.check_period()?;
        }
        let (stride, mut done) = (self.pause_every.unwrap_or(u64::MAX).max(1), 0);
        while done < self.steps {
            let end = self.steps.min(done.saturating_add(stride));
            runner.queue(done..end, (self.steps - done) / stride)?;
            done = end;
            if self.pause_every.is_some() && done % stride == 0 {
                runner.stream.synchronize()?;
                if pause(done).map_err(Error::Other)?.is_break() {
                    break;
                }
            }
        }
        Ok(())
    }
}

struct Runner<'a> {
    of: &'a PeriodicLoop,
    context: &'a Context,
    stream: Arc<dyn backend::Stream>,
    enqueue: Enqueue,
    /// What the first period queues. Without it every step is queued plainly.
    first: Option<captured::Graph>,
    /// By their number of periods. The driver lets those in flight finish when they are dropped.
    graphs: BTreeMap<u64, Box<dyn backend::Graph>>,
    /// By the number of periods to run.
    choices: BTreeMap<u64, Batching>,
}

impl Runner<'_> {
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

    /// What `capture` queues. `doing` goes before an error's message.
    fn try_out(&self, capture: &Capture, doing: impl FnOnce() -> String) -> Result<captured::Graph> {
        let tried = try_out(&**self.context.backend(), capture);
        tried.map_err(|error| BackendError { message: format!("{}: {error}", doing()), ..error }.into())
    }

    fn inspect(&self, period: u64) -> Result<captured::Graph> {
        let steps = self.steps_of(period);
        self.try_out(&self.capture(steps.clone()), || format!("capturing {}", in_words(&steps)))
    }

    /// How `period` differs from the first, if it does.
    fn difference(&self, period: u64) -> Result<Option<String>> {
        let Some(first) = &self.first else { return Ok(None) };
        let (steps, first_steps) = (in_words(&self.steps_of(period)), in_words(&self.steps_of(0)));
        Ok(changed(first, &self.inspect(period)?)
            .map(|change| format!("from {first_steps} to {steps}, {change}")))
    }

    fn check_period(&mut self) -> Result<()> {
        let PeriodicLoop { steps, period, check, .. } = *self.of;
        self.first = Some(self.inspect(0)?);
        let mut periods: Box<dyn Iterator<Item = u64>> = match check {
            PeriodCheck::Sample => Box::new(samples::periods(steps, period).into_iter()),
            PeriodCheck::All => Box::new(1..steps / period),
            PeriodCheck::Off => Box::new(0..0),
        };
        loop {
            let some: Vec<u64> = periods.by_ref().take(PERIODS_IN_A_CAPTURE).collect();
            if some.is_empty() {
                return Ok(());
            }
            if self.all_repeat_the_first(&some)? {
                continue;
            }
            if let Some(difference) = some.iter().find_map(|other| self.difference(*other).transpose()) {
                return Err(Error::Input(format!(
                    "the steps do not repeat with a period of {period}: {}. No step has run. \
                     State the true period, or keep what changes in device memory",
                    difference?
                )));
            }
        }
    }

    /// A quick look at several periods in one capture. It cannot say what differs.
    fn all_repeat_the_first(&self, periods: &[u64]) -> Result<bool> {
        let steps: Vec<Range<u64>> = periods.iter().map(|period| self.steps_of(*period)).collect();
        let all =
            self.try_out(&self.capture(steps.into_iter().flatten()), || "checking the period".into())?;
        Ok(self.first.as_ref().is_some_and(|first| repeats(&all, first, periods.len())))
    }

    fn choose(&mut self, periods: u64, times: u64) -> Batching {
        let Some(first) = &self.first else { return Batching { batches: Vec::new(), plain: periods } };
        let nodes = first.all_work().len().max(1) as u64;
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
            && let Some(difference) = self.difference(first_period)?
        {
            return Err(Error::Input(format!(
                "the steps changed after the host's work: {difference}. {} steps have run. \
                 Keep what the host changes in device memory",
                steps.start
            )));
        }
        let mut next = first_period * period;
        self.queue_plainly(steps.start..next)?;
        for (size, replays) in batches {
            let capture = self.capture(next..next + size * period);
            let graph = match self.graphs.entry(size) {
                Entry::Occupied(built) => built.into_mut(),
                Entry::Vacant(slot) => {
                    let task =
                        Task::new(Work::Capture(capture), format!("after {next} steps, building a graph"));
                    slot.insert(self.context.backend().instantiate(&[Node::new(task, [])])?)
                }
            };
            // SAFETY: whoever runs the loop keeps alive all that its steps touch.
            (0..replays).try_for_each(|_| unsafe { graph.replay(&*self.stream) })?;
            next += size * replays * period;
        }
        self.queue_plainly(next..steps.end)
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
