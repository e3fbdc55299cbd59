//! Queues an executor's runs, and waits for them.

use std::sync::Arc;

use graphlaunch_compiler::check_ranges;
use graphlaunch_ir::{Item, PrimaryMap, Stage, StageId, Var};

use super::{Executor, RepeatableRun};
use crate::backend::{BackendError, Failure, Stream};
use crate::error::{Result, RunError};
use crate::stage::StageRunner;
use crate::watch::{Observer, Watch};
use crate::{Counts, LoopCounts};

/// Where a run begins: at which item, and at which pass of that.
#[derive(Clone, Copy, Default)]
struct Start {
    item: usize,
    pass: u64,
}

fn needs_host(items: &[Item], stages: &PrimaryMap<StageId, Stage>) -> bool {
    items.iter().any(|item| match item {
        Item::Stage(stage) => {
            stages[*stage].pacing.is_some()
                || stages[*stage].repeat.as_ref().is_some_and(|repeat| repeat.stop.is_some())
        }
        Item::Loop(repeat, body) => repeat.stop.is_some() || needs_host(body, stages),
        Item::Switch(..) | Item::Break(_) => true,
    })
}

impl Executor {
    fn check_parameters(&mut self) -> Result<()> {
        while let Some(parameter) = self.unchecked.last() {
            check_ranges(&self.affected[parameter], self.bindings.parameters())?;
            self.unchecked.pop();
        }
        Ok(())
    }

    /// Queues one run on `stream`, behind any run elsewhere that it conflicts with.
    pub fn enqueue(&mut self, stream: &Arc<dyn Stream>, observer: Option<Observer<'_>>) -> Result<Counts> {
        self.get_ready()?;
        if observer.is_none()
            && let Some(counts) = self.repeat_last_run(stream)?
        {
            return Ok(counts);
        }
        self.loops.values_mut().for_each(|counts| *counts = LoopCounts::default());
        let version = self.bindings.version();
        let counts = self.enqueue_from(stream, observer, Start::default())?;
        let schedule = &self.compiled.schedule;
        let is_straight =
            matches!(schedule.items[..], [Item::Stage(_)]) && !needs_host(&schedule.items, &schedule.stages);
        if is_straight && self.bindings.version() == version {
            self.repeatable = Some(RepeatableRun { counts: Counts { patches: 0, ..counts }, version });
        }
        Ok(counts)
    }

    /// Replays the last run without walking the schedule, if that was one graph and nothing has changed.
    fn repeat_last_run(&mut self, stream: &Arc<dyn Stream>) -> Result<Option<Counts>> {
        let Some(RepeatableRun { counts, .. }) =
            self.repeatable.filter(|run| run.version == self.bindings.version())
        else {
            return Ok(None);
        };
        let Some(graph) = self.runners.values_mut().next().and_then(StageRunner::again) else {
            return Ok(None);
        };
        let _turn = self.context.ordering.begin_run(&**self.context.backend(), &self.footprint, stream)?;
        self.arena.forget();
        // SAFETY: the executor's owner keeps all buffers and kernels alive until its runs have ended.
        unsafe { graph.replay(&**stream) }.map_err(|error| self.footprint.blame(error))?;
        Ok(Some(counts))
    }

    /// Queues the rest of a run that an observer stopped before `pass` of the outermost loop `index`. That
    /// run was `earlier`'s, or else this executor's.
    pub fn resume(
        &mut self,
        stream: &Arc<dyn Stream>,
        observer: Option<Observer<'_>>,
        index: Var,
        pass: u64,
        earlier: Option<&Self>,
    ) -> Result<Counts> {
        self.get_ready()?;
        earlier.into_iter().for_each(|earlier| self.loops.clone_from(&earlier.loops));
        let schedule = &self.compiled.schedule;
        let is_loop = |item: &Item| match item {
            Item::Stage(stage) => {
                schedule.stages[*stage].repeat.as_ref().is_some_and(|repeat| repeat.index == index)
            }
            item => matches!(item, Item::Loop(repeat, _) if repeat.index == index),
        };
        let lost = || {
            BackendError::new(Failure::Driver, "internal error: the loop to resume is not in the schedule")
        };
        self.enqueue_from(
            stream,
            observer,
            Start { item: schedule.items.iter().position(is_loop).ok_or_else(lost)?, pass },
        )
    }

    /// Checks what has changed since the last run, and reports a callback's failure in it.
    fn get_ready(&mut self) -> Result<()> {
        self.check_parameters()?;
        if !self.compiled.schedule.slots.is_empty() && !self.pool.has_arena(&self.arena) {
            self.wait()?;
            self.arena = self.pool.arena(&self.context, self.compiled.schedule.slots.as_values_slice())?;
            self.move_into_arena();
        }
        if !self.attachments.host_code.is_empty()
            && let Some((error, false)) = self.footprint.take_failure()
        {
            return Err(error.into());
        }
        Ok(())
    }

    fn enqueue_from(
        &mut self,
        stream: &Arc<dyn Stream>,
        observer: Option<Observer<'_>>,
        start: Start,
    ) -> Result<Counts> {
        let total_steps =
            observer.as_ref().and_then(|_| self.steps_in(&self.compiled.schedule.items[start.item..]));
        let checked_arena = self.context.profile().simulated.then(|| self.arena.clone());

        let (mut run, runners) = self.begin(&**stream);
        let (context, footprint) = (run.resolver.context, run.footprint);
        let _turn = context.ordering.begin_run(&**context.backend(), footprint, stream)?;
        checked_arena.into_iter().for_each(|arena| arena.forget());
        run.watch = observer.map(|observer| Watch::new(&**context.backend(), observer, total_steps));
        run.first_pass = start.pass;
        run.walk(start.item, runners).map_err(|error| match error {
            RunError::Backend { error, position } => {
                RunError::Backend { error: footprint.blame(error), position }
            }
            other => other,
        })
    }

    /// Adds one run to the capture that someone else has open on `stream`.
    pub fn append(&mut self, stream: &dyn Stream) -> Result<()> {
        if needs_host(&self.compiled.schedule.items, &self.compiled.schedule.stages) {
            let cause =
                "the graph needs the host while it runs, so a capture cannot hold it; its report says where";
            return Err(BackendError::new(Failure::Foreign, cause).into());
        }
        self.check_parameters()?;
        let (mut run, runners) = self.begin(stream);
        run.appending = true;
        run.walk(0, runners).map(drop)
    }

    /// Waits for the queued runs.
    pub fn wait(&self) -> Result<()> {
        let waited = self.context.ordering.wait_for_runs(&self.footprint);
        let failure =
            if self.attachments.host_code.is_empty() { None } else { self.footprint.take_failure() };
        Ok(waited.and(failure.map_or(Ok(()), |(error, _)| Err(error)))?)
    }
}
