//! Walks a schedule, once for each run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use graphlaunch_compiler::{Compiled, affected_by, check_ranges, exchange};
use graphlaunch_ir::{Item, Loop, Note, Number, Program, Site, Stage, StepError, Var};
use graphlaunch_model::{Batching, Timeline};

use crate::Context;
use crate::backend::{Memory, Space, Stream};
use crate::bindings::Bindings;
use crate::error::{Result, RunError};
use crate::ordering::Footprint;
use crate::stage::StageRunner;
use crate::tasks::{LoadedKernel, Resolver};
use crate::watch::{Observer, Watch};

/// How many passes go into a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// None: every step is launched on its own.
    Plain,
    /// None, and each step is waited for, so that a fault names its step.
    LocateFaults,
    /// About a hundred, as in a hand-written graph.
    Customary,
    /// This many.
    Batch(u64),
    /// As many as the cost model advises.
    Model,
}

/// What one run did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Graph replays plus plain kernel launches.
    pub launches: u64,
    /// Kernel executions, apart from those that only copy, fill or swap.
    pub kernels: u64,
    /// Nodes whose arguments were changed before a replay.
    pub patches: u64,
}

/// A schedule with its graphs and temporaries. Dropping it waits for its runs.
pub struct Executor {
    context: Arc<Context>,
    compiled: Compiled,
    kernels: Vec<LoadedKernel>,
    policy: Policy,
    runners: Vec<StageRunner>,
    bindings: Bindings,
    footprint: Arc<Footprint>,
    temporaries: Vec<Box<dyn Memory>>,
    /// The parameters that were set since the last run.
    unchecked: BTreeSet<Var>,
    /// For each parameter that has been set, the steps to check when it is.
    affected: BTreeMap<Var, Program>,
    passes_made: BTreeMap<Var, u64>,
    notes: Vec<String>,
}

/// The state of one run.
pub(crate) struct Run<'a, 'o> {
    pub compiled: &'a Compiled,
    pub resolver: Resolver<'a>,
    pub policy: Policy,
    pub stream: &'a dyn Stream,
    pub bindings: &'a mut Bindings,
    pub notes: &'a mut Vec<String>,
    pub counts: Counts,
    passes_made: &'a mut BTreeMap<Var, u64>,
    watch: Option<Watch<'o>>,
    /// How many passes of the innermost loop are being handed over at once.
    passes_at_once: u64,
}

impl Executor {
    /// Takes a schedule and its kernels, in the order of its program's table.
    ///
    /// # Safety
    /// The program's buffers must outlive the executor, and each step must keep to its effects.
    pub unsafe fn new(
        context: Arc<Context>,
        compiled: Compiled,
        kernels: Vec<LoadedKernel>,
        policy: Policy,
    ) -> Result<Self> {
        let schedule = &compiled.schedule;
        let allocate = |bytes: &usize| context.backend().allocate(*bytes, Space::Device);
        let temporaries = schedule.slots.iter().map(allocate).collect::<crate::backend::Result<Vec<_>>>()?;
        let mut homes: Vec<u64> = schedule.program.buffers.iter().map(|buffer| buffer.address).collect();
        for (buffer, slot) in &schedule.placed {
            homes[buffer.index()] = temporaries[*slot].address();
            temporaries[*slot].describe(&schedule.program[*buffer].name, schedule.program[*buffer].ty);
        }
        Ok(Self {
            runners: schedule
                .stages
                .iter()
                .enumerate()
                .map(|(position, stage)| StageRunner::new(position, stage))
                .collect(),
            bindings: Bindings::new(&schedule.program, homes),
            footprint: Arc::new(Footprint::of(schedule)),
            context,
            compiled,
            kernels,
            policy,
            temporaries,
            unchecked: BTreeSet::new(),
            affected: BTreeMap::new(),
            passes_made: BTreeMap::new(),
            notes: Vec::new(),
        })
    }

    /// The schedule.
    pub fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    /// Changes a parameter for later runs. `recorded` is the program that was compiled.
    pub fn set_parameter(&mut self, recorded: &Program, parameter: Var, value: Number) {
        self.bindings.set_parameter(parameter, value);
        self.affected.entry(parameter).or_insert_with(|| affected_by(recorded, parameter));
        self.unchecked.insert(parameter);
    }

    /// The passes that the loop with this index made in the last run, over all the times that it ran.
    pub fn passes_made(&self, index: Var) -> u64 {
        self.passes_made.get(&index).copied().unwrap_or(0)
    }

    fn with_run<'o, T>(
        &mut self,
        stream: &dyn Stream,
        watch: Option<Watch<'o>>,
        work: impl FnOnce(&mut Run<'_, 'o>, &mut [StageRunner]) -> T,
    ) -> T {
        let mut run = Run {
            compiled: &self.compiled,
            resolver: Resolver {
                context: &self.context,
                program: &self.compiled.schedule.program,
                kernels: &self.kernels,
            },
            policy: self.policy,
            stream,
            bindings: &mut self.bindings,
            notes: &mut self.notes,
            counts: Counts::default(),
            passes_made: &mut self.passes_made,
            watch,
            passes_at_once: 1,
        };
        let result = work(&mut run, &mut self.runners);
        self.bindings.indices.clear();
        result
    }

    /// Builds now the graphs that many runs would come to use. Nothing is launched.
    pub fn prepare(&mut self) -> Result<()> {
        let stream = self.context.stream().clone();
        self.with_run(&*stream, None, |run, runners| run.prepare(&run.compiled.schedule.items, runners))?;
        Ok(stream.synchronize()?)
    }

    /// Queues one run on `stream`, behind any run elsewhere that it conflicts with.
    pub fn enqueue(&mut self, stream: &Arc<dyn Stream>, observer: Option<Observer<'_>>) -> Result<Counts> {
        while let Some(parameter) = self.unchecked.first() {
            check_ranges(&self.affected[parameter], self.bindings.parameters())?;
            self.unchecked.pop_first();
        }
        let backend = &**self.context.backend();
        self.context.ordering.before_run(backend, &self.footprint, stream)?;
        let total_steps = || self.steps_in(&self.compiled.schedule.items);
        let watch = observer.map(|observer| Watch::new(backend, observer, total_steps())).transpose()?;
        self.temporaries.iter().for_each(|memory| memory.forget());
        self.passes_made.values_mut().for_each(|passes| *passes = 0);

        let result = self.with_run(&**stream, watch, |run, runners| {
            let ran = run.items(&run.compiled.schedule.items, runners, 1).map_err(|error| run.locate(error));
            // However the run ended, each buffer's contents belong in its own memory.
            let settled = run.settle();
            ran.and(settled).map(|()| run.counts)
        });
        self.context.ordering.after_run(&self.footprint, stream);
        result.map_err(|error| match error {
            RunError::Backend { error, position } => {
                RunError::Backend { error: self.footprint.blame(error), position }
            }
            other => other,
        })
    }

    /// Waits for the queued runs.
    pub fn wait(&self) -> Result<()> {
        Ok(self.context.ordering.wait_for_runs(&self.footprint)?)
    }

    fn steps_in(&self, items: &[Item]) -> Option<u64> {
        let passes =
            |repeat: Option<&Loop>| repeat.map_or(Some(1), |repeat| self.bindings.count(&repeat.count).ok());
        items.iter().try_fold(0, |sum: u64, item| {
            let (repeat, each) = match item {
                Item::Stage(stage) => {
                    let stage = &self.compiled.schedule.stages[*stage];
                    (stage.repeat.as_ref(), stage.steps.len() as u64)
                }
                Item::Loop(repeat, body) => (Some(repeat), self.steps_in(body)?),
            };
            sum.checked_add(passes(repeat)?.checked_mul(each)?)
        })
    }

    /// The model's time for the next run, creation included, if a step takes `step_time` on average
    /// inside a graph. There is none for loops that the host drives.
    pub fn predict(&self, step_time: Duration) -> Option<Duration> {
        let (costs, mut timeline) = (self.context.costs(), Timeline::default());
        for item in &self.compiled.schedule.items {
            let Item::Stage(stage) = *item else { return None };
            let Some(shape) = &self.compiled.shapes[stage] else { continue };
            let repeat = self.compiled.schedule.stages[stage].repeat.as_ref();
            let passes = repeat.map_or(Some(1), |repeat| self.bindings.count(&repeat.count).ok())?;
            self.runners[stage].predict(
                &mut timeline,
                self.policy,
                costs,
                shape,
                passes,
                step_time.as_secs_f64() * 1e6,
            );
        }
        Duration::try_from_secs_f64(timeline.total(costs) / 1e6).ok()
    }

    /// Each stage with the batching that it last used.
    pub fn batchings(&self) -> impl Iterator<Item = (&Stage, &Batching)> {
        self.compiled.schedule.stages.iter().zip(self.runners.iter().map(StageRunner::batching))
    }

    /// What the compiler did, and the fallbacks taken since.
    pub fn notes(&self) -> impl Iterator<Item = Note> + '_ {
        let fallbacks = self.notes.iter().map(|text| Note { pass: "run", text: text.clone() });
        self.compiled.schedule.notes.iter().cloned().chain(fallbacks)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // A fault is sticky, so the next call on the device reports it.
        let _ = self.context.ordering.wait_for_runs(&self.footprint);
    }
}

impl Run<'_, '_> {
    fn count(&self, repeat: &Loop) -> Result<u64> {
        let fail = |cause| StepError {
            step: "repeat".into(),
            site: repeat.site.clone(),
            cause: format!("as a number of passes, {cause}"),
        };
        Ok(self.bindings.count(&repeat.count).map_err(fail)?)
    }

    fn enter(&mut self, repeat: &Loop) -> Result<u64> {
        let passes = self.count(repeat)?;
        self.bindings.indices.push((repeat.index, 0));
        Ok(passes)
    }

    fn tally(&mut self, index: Var, passes: u64) {
        let made = self.passes_made.entry(index).or_default();
        *made = made.saturating_add(passes);
    }

    fn prepare(&mut self, items: &[Item], runners: &mut [StageRunner]) -> Result<()> {
        for item in items {
            let depth = self.bindings.indices.len();
            match item {
                Item::Loop(repeat, body) if self.enter(repeat)? > 0 => self.prepare(body, runners)?,
                Item::Loop(..) => {}
                Item::Stage(stage) => {
                    let passes = self.compiled.schedule.stages[*stage]
                        .repeat
                        .as_ref()
                        .map_or(Ok(1), |repeat| self.enter(repeat))?;
                    runners[*stage].prepare(self, passes)?;
                }
            }
            self.bindings.indices.truncate(depth);
        }
        Ok(())
    }

    /// Runs `items`, which the enclosing loops will run `times` times from now on.
    fn items(&mut self, items: &[Item], runners: &mut [StageRunner], times: u64) -> Result<()> {
        for item in items {
            let depth = self.bindings.indices.len();
            match item {
                Item::Loop(repeat, body) => {
                    let passes = self.enter(repeat)?;
                    for pass in 0..passes {
                        self.bindings.set_pass(pass);
                        self.items(body, runners, times.saturating_mul(passes - pass))?;
                    }
                    self.tally(repeat.index, passes);
                }
                Item::Stage(position) => {
                    let stage = &self.compiled.schedule.stages[*position];
                    let passes = stage.repeat.as_ref().map_or(Ok(1), |repeat| self.enter(repeat))?;
                    if stage.settled {
                        self.settle()?;
                    }
                    runners[*position].run(self, passes, times)?;
                    stage.repeat.iter().for_each(|repeat| self.tally(repeat.index, passes));
                    stage
                        .unrolled
                        .iter()
                        .for_each(|(index, each)| self.tally(*index, each.saturating_mul(passes)));
                }
            }
            self.bindings.indices.truncate(depth);
        }
        Ok(())
    }

    /// Moves to pass `first` of `stage`, of which `count` are about to be handed over.
    pub fn begin_passes(&mut self, stage: &Stage, first: u64, count: u64) -> Result<()> {
        self.passes_at_once = count;
        if stage.repeat.is_some() {
            self.bindings.set_pass(first);
        }
        let synchronous = self.resolver.context.profile().simulated;
        if let Some(watch) = &mut self.watch
            && watch.poll(self.stream, synchronous)?.is_break()
        {
            self.passes_at_once = 1;
            let next = &stage.steps[0];
            let passes = self.position().map(|position| format!(", {position}")).unwrap_or_default();
            return Err(RunError::Interrupted(format!(
                "before `{}` at {}{passes}",
                self.resolver.program.title(&next.op),
                next.site
            )));
        }
        Ok(())
    }

    pub fn end_passes(&mut self, steps: u64, kernels: u64) {
        self.counts.kernels += kernels;
        self.watch.iter_mut().for_each(|watch| watch.advance(steps));
    }

    /// The passes being handed over, innermost loop first.
    fn position(&self) -> Option<String> {
        let ((_, pass), outer) = self.bindings.indices.split_last()?;
        let inner = if self.passes_at_once > 1 {
            format!("in passes {pass} to {}", pass + self.passes_at_once - 1)
        } else {
            format!("on pass {pass}")
        };
        Some(outer.iter().rev().fold(inner, |text, (_, pass)| format!("{text} of outer pass {pass}")))
    }

    /// Adds the position to an error, unless it may stem from work that was queued earlier.
    fn locate(&self, error: RunError) -> RunError {
        let is_prompt = self.resolver.context.profile().simulated || self.policy == Policy::LocateFaults;
        match (error, self.position()) {
            (RunError::Backend { error, .. }, position) if is_prompt => RunError::Backend { error, position },
            (RunError::Step(error), Some(position)) => {
                RunError::Step(StepError { cause: format!("{position}: {}", error.cause), ..error })
            }
            (error, _) => error,
        }
    }

    fn settle(&mut self) -> Result<()> {
        for (one, other) in self.bindings.settle() {
            let Some(step) =
                exchange(self.resolver.program, one, other, &Site::new("the end of the swaps", 0))
            else {
                continue;
            };
            let mut task = self.resolver.blank(&step);
            self.resolver.fill(&mut task, &step, false, self.bindings)?;
            // SAFETY: both buffers outlive the executor, which waits for its runs when it is dropped.
            unsafe { self.stream.submit(&task) }?;
        }
        Ok(())
    }
}
