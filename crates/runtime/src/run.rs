//! Walks a schedule, once.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use graphlaunch_compiler::{Compiled, exchange};
use graphlaunch_ir::{HostCodeId, Item, Loop, Op, Site, Slice, Stage, StageId, Step, StepError, Var};

use crate::backend::{BackendError, Stream};
use crate::bindings::Bindings;
use crate::error::{Result, RunError};
use crate::ordering::Footprint;
use crate::stage::{StageRunner, StageRunners};
use crate::tasks::Resolver;
use crate::watch::Watch;
use crate::{Policy, Pool, Resolved};

/// How many more blocks a loop that may end at any time is taken to run.
pub(crate) const EXPECTED_BLOCKS: u64 = 16;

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

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            launches: self.launches + other.launches,
            kernels: self.kernels + other.kernels,
            patches: self.patches + other.patches,
        }
    }
}

/// What one loop did in a run, summed over all the times that it ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoopCounts {
    /// The passes.
    pub passes: u64,
    /// The times that its flag, or the host, ended it.
    pub stopped: u64,
    /// The times that it had a flag, yet made all its passes.
    pub exhausted: u64,
}

/// The state of one run.
pub(crate) struct Run<'a, 'o> {
    pub compiled: &'a Compiled,
    pub resolver: Resolver<'a>,
    pub pool: &'a Pool,
    pub footprint: &'a Arc<Footprint>,
    pub policy: Policy,
    pub stream: &'a dyn Stream,
    /// Whether the work goes into someone else's capture of the stream.
    pub appending: bool,
    pub bindings: &'a mut Bindings,
    pub notes: &'a mut Vec<String>,
    pub counts: Counts,
    pub loops: &'a mut BTreeMap<Var, LoopCounts>,
    pub watch: Option<Watch<'o>>,
    /// How many passes of the innermost loop are being handed over at once.
    pub passes_at_once: u64,
    /// The pass at which the first loop is taken up.
    pub first_pass: u64,
}

impl Run<'_, '_> {
    pub fn may_fall_back(&self) -> bool {
        !matches!(self.policy, Policy::Lockstep(_))
    }

    pub fn add_note(&mut self, note: String) {
        graphlaunch_log::debug!("{note}");
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }

    pub fn refuse(&self, step: &Step, cause: impl ToString) -> RunError {
        StepError::new(self.resolver.program, step, cause).into()
    }

    /// Starts a loop, and gives its number of passes.
    fn enter(&mut self, repeat: &Loop) -> Result<u64> {
        let fail = |cause| StepError {
            step: "repeat".into(),
            site: repeat.site.clone(),
            cause: format!("as a number of passes, {cause}"),
        };
        let passes = self.bindings.count(&repeat.count).map_err(fail)?;
        self.bindings.indices.push((repeat.index, 0));
        Ok(passes)
    }

    /// The same for a loop that may never be reached, whose count then need not be valid.
    fn enter_for_survey(&mut self, repeat: &Loop) -> u64 {
        let passes = self.bindings.count(&repeat.count).unwrap_or(0);
        self.bindings.indices.push((repeat.index, 0));
        passes
    }

    fn tally(&mut self, index: Var, passes: u64) -> &mut LoopCounts {
        let counts = self.loops.entry(index).or_default();
        counts.passes = counts.passes.saturating_add(passes);
        counts
    }

    /// Calls `visit` on each stage that can run, on the first pass of every loop, with the passes
    /// that it is run for at a time. Nothing is launched.
    pub fn survey(
        &mut self,
        items: &[Item],
        visit: &mut impl FnMut(&mut Self, StageId, u64) -> Result<()>,
    ) -> Result<()> {
        for item in items {
            let depth = self.bindings.indices.len();
            match item {
                Item::Loop(repeat, body) => {
                    self.enter_for_survey(repeat);
                    self.survey(body, visit)?;
                }
                Item::Switch(_, _, cases) => cases.iter().try_for_each(|case| self.survey(case, visit))?,
                Item::Break(_) => {}
                Item::Stage(position) => {
                    let stage = &self.compiled.schedule.stages[*position];
                    let passes = stage.repeat.as_ref().map_or(1, |repeat| self.enter_for_survey(repeat));
                    let between_tests =
                        stage.repeat.as_ref().and_then(|repeat| repeat.stop.as_ref()).map(|stop| stop.every);
                    let at_a_time = stage.pacing.as_ref().map(|pacing| pacing.block).or(between_tests);
                    visit(self, *position, passes.min(at_a_time.unwrap_or(passes)))?;
                }
            }
            self.bindings.indices.truncate(depth);
        }
        Ok(())
    }

    /// Runs the schedule from its item `first` on.
    pub fn walk(&mut self, first: usize, runners: &mut StageRunners) -> Result<Counts> {
        let ran = self
            .items(&self.compiled.schedule.items[first..], runners, 1)
            .map_err(|error| self.locate(error));
        // However the run ended, each buffer's contents belong in its own memory.
        let settled = self.settle();
        self.bindings.indices.clear();
        ran.and(settled).map(|()| self.counts)
    }

    /// Runs `items`, which the enclosing loops will run `times` times from now on. A break says that
    /// host code wants the innermost of those loops to end.
    pub fn items(
        &mut self,
        items: &[Item],
        runners: &mut StageRunners,
        times: u64,
    ) -> Result<ControlFlow<()>> {
        let mut cancelled = false;
        for item in items {
            let depth = self.bindings.indices.len();
            match item {
                Item::Loop(repeat, body) => self.repeat(repeat, 1, |run, passes, left| {
                    run.bindings.set_pass(passes.start);
                    run.poll(true, || format!("`repeat` at {}", repeat.site))?;
                    run.watch.iter_mut().for_each(Watch::idle);
                    run.items(body, runners, times.saturating_mul(left))
                })?,
                Item::Switch(flag, choice, cases) => {
                    if let Some(case) = cases.get(choice.select(self.read_flag(flag)?)) {
                        cancelled |= self.items(case, runners, times)?.is_break();
                    }
                }
                Item::Break(step) => cancelled |= self.pause(step)?.is_break(),
                Item::Stage(position) => {
                    self.stage(&self.compiled.schedule.stages[*position], &mut runners[*position], times)?
                }
            }
            self.bindings.indices.truncate(depth);
        }
        Ok(if cancelled { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn stage(&mut self, stage: &Stage, runner: &mut StageRunner, times: u64) -> Result<()> {
        if stage.settled {
            self.settle()?;
        }
        let unrolled = |run: &mut Self, passes: u64| {
            for (index, each) in &stage.unrolled {
                run.tally(*index, each.saturating_mul(passes));
            }
        };
        match (&stage.repeat, &stage.pacing) {
            (None, _) => runner.run(self, 0..1, times).map(|()| unrolled(self, 1)),
            (Some(repeat), None) => self.repeat(repeat, u64::MAX, |run, passes, left| {
                runner.run(run, passes.clone(), times.saturating_mul(left))?;
                unrolled(run, passes.end - passes.start);
                Ok(ControlFlow::Continue(()))
            }),
            (Some(repeat), Some(pacing)) => {
                let passes = self.enter(repeat)?;
                let (made, cancelled) = self.paced(stage, pacing, runner, passes, times)?;
                unrolled(self, made);
                self.tally(repeat.index, if pacing.report.is_none() || cancelled { made } else { 0 })
                    .stopped += u64::from(cancelled);
                Ok(())
            }
        }
    }

    /// Drives a loop. `body` gets up to `most` passes at a time, and how many such calls are left.
    fn repeat(
        &mut self,
        repeat: &Loop,
        most: u64,
        mut body: impl FnMut(&mut Self, std::ops::Range<u64>, u64) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (passes, stop) = (self.enter(repeat)?, repeat.stop.as_ref());
        let stride = stop.map_or(most, |stop| stop.every.min(most));
        let (mut made, mut stopped) = (std::mem::take(&mut self.first_pass), false);
        while !stopped {
            if let Some(stop) = stop.filter(|stop| {
                made % stop.every == 0 && if stop.while_set { made < passes } else { made > 0 }
            }) {
                stopped = (self.read_flag(&stop.flag)? != 0) != stop.while_set;
            }
            if stopped || made == passes {
                break;
            }
            let (end, left) = (passes.min(made.saturating_add(stride)), (passes - made).div_ceil(stride));
            stopped = body(self, made..end, if stop.is_some() { left.min(EXPECTED_BLOCKS) } else { left })?
                .is_break();
            made = end;
        }
        let counts = self.tally(repeat.index, made);
        counts.stopped += u64::from(stopped);
        counts.exhausted += u64::from(!stopped && stop.is_some());
        Ok(())
    }

    fn read_flag(&mut self, flag: &Slice) -> Result<u32> {
        let program = self.resolver.program;
        let fail = |cause: graphlaunch_ir::EvalError| {
            BackendError::new(
                crate::backend::Failure::Foreign,
                format!("in the flag `{}`, {cause}", program[flag.buffer].name),
            )
        };
        let (address, mut value) = (self.bindings.range(program, flag).map_err(fail)?.start, [0; 4]);
        self.stream.synchronize()?;
        // SAFETY: a flag is one checked 32-bit element of a live buffer.
        unsafe { self.resolver.context.backend().read(address, &mut value) }?;
        Ok(u32::from_le_bytes(value))
    }

    /// Runs host code with the device idle.
    fn pause(&mut self, step: &Step) -> Result<ControlFlow<()>> {
        let (Op::Break(code, _) | Op::ReadBack(code, _)) = step.op else {
            return Err(self.refuse(step, "internal error: the host cannot run it"));
        };
        if matches!(step.op, Op::Break(..)) {
            self.settle()?;
        }
        self.stream.synchronize()?;
        let resolved = self
            .bindings
            .resolve(self.resolver.program, &step.op)
            .map_err(|cause| self.refuse(step, cause))?;
        self.call(step, code, &resolved)
    }

    pub fn call(&self, step: &Step, code: HostCodeId, resolved: &Resolved) -> Result<ControlFlow<()>> {
        let label = || format!("{}: {}", step.site, self.resolver.program.title(&step.op)).into();
        Ok(self.resolver.attachments.host_code[code](resolved)
            .map_err(|error| BackendError { task: Some(label()), ..error })?)
    }

    /// Moves to pass `first` of `stage`, of which `count` are about to be handed over.
    pub fn begin_passes(&mut self, stage: &Stage, first: u64, count: u64) -> Result<()> {
        if stage.repeat.is_some() {
            self.bindings.set_pass(first);
        }
        let program = self.resolver.program;
        self.poll(stage.repeat.is_some(), || {
            format!("`{}` at {}", program.title(&stage.steps[0].op), stage.steps[0].site)
        })?;
        self.passes_at_once = count;
        Ok(())
    }

    /// Ends the run before the step that `next` names, if the observer wants that.
    fn poll(&mut self, between_passes: bool, next: impl FnOnce() -> String) -> Result<()> {
        self.passes_at_once = 1;
        let at = self
            .bindings
            .indices
            .first()
            .copied()
            .filter(|_| between_passes && self.bindings.indices.len() == 1);
        let synchronous = self.resolver.context.profile().simulated;
        if let Some(watch) = &mut self.watch
            && watch.poll(self.stream, synchronous, at, self.counts)?.is_break()
        {
            let passes = self.position().map(|position| format!(", {position}")).unwrap_or_default();
            return Err(RunError::Interrupted(format!("before {}{passes}", next())));
        }
        Ok(())
    }

    pub fn end_passes(&mut self, steps: u64, kernels: u64) {
        self.counts.kernels += kernels;
        self.watch.iter_mut().for_each(|watch| watch.advance(steps));
    }

    /// The passes being handed over, innermost loop first.
    fn position(&self) -> Option<String> {
        let ((index, pass), outer) = self.bindings.indices.split_last()?;
        let inner = match self.resolver.program.tiled_passes.iter().find(|(tiled, _)| tiled == index) {
            Some((_, users_pass)) => format!("from pass {}", self.bindings.count(users_pass).ok()?),
            None if self.passes_at_once > 1 => {
                format!("in passes {pass} to {}", pass + self.passes_at_once - 1)
            }
            None => format!("on pass {pass}"),
        };
        Some(outer.iter().rev().fold(inner, |text, (_, pass)| format!("{text} of outer pass {pass}")))
    }

    /// Adds the position to an error, unless it may stem from work that was queued earlier.
    pub fn locate(&self, error: RunError) -> RunError {
        let is_prompt = self.resolver.context.profile().simulated || self.policy == Policy::LocateFaults;
        match (error, self.position()) {
            (RunError::Backend { error, .. }, position) if is_prompt => RunError::Backend { error, position },
            (RunError::Step(error), Some(position)) => {
                RunError::Step(StepError { cause: format!("{position}: {}", error.cause), ..error })
            }
            (error, _) => error,
        }
    }

    /// Moves each swapped buffer's contents into its own memory.
    pub fn settle(&mut self) -> Result<()> {
        if self.bindings.renaming().is_identity() {
            return Ok(());
        }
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
