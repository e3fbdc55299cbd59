//! Runs one stage: chooses its batches, builds them when they are first needed, and replays them.

use graphlaunch_compiler::Compiled;
use graphlaunch_ir::{Callee, Op, Stage};
use graphlaunch_model::{
    Batching, Demand, LaunchCosts, MAX_BATCH_NODES, PassShape, Timeline, choose_batching,
};

use crate::backend::{Failure, Stream, Task};
use crate::batch::Batch;
use crate::bindings::Bindings;
use crate::error::{Result, RunError};
use crate::executor::{Policy, Run};
use crate::tasks::Resolver;

/// The most graphs that one stage keeps.
const MAX_BATCHES: usize = 8;
/// After this many runs of one count, no larger graph is worth looking for.
const MANY_RUNS: u64 = 8192;
/// The passes that a careful person puts in a graph.
const CUSTOMARY_BATCH: u64 = 100;

/// What has been asked of a stage so far, as the best guess at what will be.
#[derive(Default)]
struct History {
    passes: u64,
    last_count: Option<u64>,
    /// How many times in a row it was that count.
    streak: u64,
}

pub(crate) struct StageRunner {
    position: usize,
    /// The user's kernels in one pass.
    kernels: u64,
    blanks: Vec<Task>,
    /// Least recently used first.
    batches: Vec<Batch>,
    history: History,
    /// The last choice, and whether it still stands for the last count.
    batching: Batching,
    settled_choice: bool,
}

impl StageRunner {
    pub fn new(position: usize, stage: &Stage) -> Self {
        let kernels = stage.steps.iter().filter(
            |step| matches!(&step.op, Op::Launch(launch) if matches!(launch.callee, Callee::Kernel(_))),
        );
        Self {
            position,
            kernels: kernels.count() as u64,
            blanks: Vec::new(),
            batches: Vec::new(),
            history: History::default(),
            batching: Batching::default(),
            settled_choice: false,
        }
    }

    pub fn batching(&self) -> &Batching {
        &self.batching
    }

    fn has(&self, size: u64) -> bool {
        self.batches.iter().any(|batch| batch.size == size)
    }

    /// How to run `passes` passes, given that this will be asked `times` times for certain.
    fn choose(
        &self,
        policy: Policy,
        costs: &LaunchCosts,
        shape: &PassShape,
        passes: u64,
        times: u64,
    ) -> Batching {
        let built: Vec<u64> = self.batches.iter().map(|batch| batch.size).collect();
        let history = &self.history;
        let same_count = history.last_count.is_none_or(|last| last == passes);
        let past_times =
            if same_count { history.streak.min(MANY_RUNS) } else { history.passes / passes.max(1) };
        let by_model = |passes| {
            choose_batching(
                costs,
                shape,
                &Demand { passes, times: times.saturating_add(past_times), same_count, built: &built },
            )
        };
        let size = match policy {
            Policy::Plain | Policy::LocateFaults => return Batching { batches: Vec::new(), plain: passes },
            Policy::Model => return by_model(passes),
            Policy::Batch(size) => size.min(graphlaunch_ir::MAX_NODES / shape.nodes),
            Policy::Customary => {
                let size = CUSTOMARY_BATCH.min(MAX_BATCH_NODES / shape.nodes).max(1);
                if shape.period <= CUSTOMARY_BATCH { size.next_multiple_of(shape.period) } else { size }
            }
        };
        let size = size.min(passes).max(1);
        let mut batching = by_model(passes % size);
        batching.batches.splice(..0, (passes >= size).then_some((size, passes / size)));
        batching
    }

    /// Adds the next run of `passes` passes to `timeline`, if a step takes `step_time`.
    pub fn predict(
        &self,
        timeline: &mut Timeline,
        policy: Policy,
        costs: &LaunchCosts,
        shape: &PassShape,
        passes: u64,
        step_time: f64,
    ) {
        let batching = self.choose(policy, costs, shape, passes, 1);
        timeline.add(costs, shape, &batching, step_time * shape.nodes as f64, |size| self.has(size));
    }

    /// Builds the graphs that many runs of `passes` passes would come to use.
    pub fn prepare(&mut self, run: &mut Run<'_, '_>, passes: u64) -> Result<()> {
        let Some(shape) = &run.compiled.shapes[self.position] else { return Ok(()) };
        self.history = History { passes: 0, last_count: Some(passes), streak: MANY_RUNS + 1 };
        self.batching = self.choose(run.policy, run.resolver.context.costs(), shape, passes, 1);
        for position in 0..self.batching.batches.len() {
            let batch = self.batch(
                run.compiled,
                run.resolver,
                run.bindings,
                run.notes,
                self.batching.batches[position].0,
            )?;
            self.batches[batch].graph.upload(run.stream)?;
        }
        self.batching = self.choose(run.policy, run.resolver.context.costs(), shape, passes, 1);
        self.settled_choice = true;
        Ok(())
    }

    fn make_blanks(&mut self, compiled: &Compiled, resolver: Resolver<'_>) {
        if self.blanks.is_empty() {
            self.blanks.extend(
                compiled.schedule.stages[self.position].steps.iter().map(|step| resolver.blank(step)),
            );
        }
    }

    /// The position of the graph of `size` passes, built if need be.
    fn batch(
        &mut self,
        compiled: &Compiled,
        resolver: Resolver<'_>,
        bindings: &Bindings,
        notes: &mut Vec<String>,
        size: u64,
    ) -> Result<usize> {
        match self.batches.iter().position(|batch| batch.size == size) {
            Some(found) => self.batches[found..].rotate_left(1),
            None => {
                self.make_blanks(compiled, resolver);
                if self.batches.len() == MAX_BATCHES {
                    self.batches.remove(0);
                }
                self.batches.push(Batch::build(
                    size,
                    compiled.region(self.position, size),
                    resolver,
                    &mut self.blanks,
                    bindings,
                    notes,
                )?);
                self.settled_choice = false;
            }
        }
        Ok(self.batches.len() - 1)
    }

    /// Runs `passes` passes. The loop's index, if there is a loop, is the innermost of `run`.
    pub fn run(&mut self, run: &mut Run<'_, '_>, passes: u64, times: u64) -> Result<()> {
        let stage = &run.compiled.schedule.stages[self.position];
        let Some(shape) = &run.compiled.shapes[self.position] else {
            run.bindings.rename(&stage.renaming.repeated(passes));
            return Ok(());
        };
        let same_count = self.history.last_count == Some(passes);
        // A longer history can justify a larger graph, but only once it has doubled.
        if !(self.settled_choice && same_count)
            || self.history.streak.is_power_of_two() && self.history.streak <= MANY_RUNS
        {
            self.batching = self.choose(run.policy, run.resolver.context.costs(), shape, passes, times);
            self.settled_choice = true;
        }
        let streak = if same_count { self.history.streak + 1 } else { 1 };
        self.history =
            History { passes: self.history.passes.saturating_add(passes), last_count: Some(passes), streak };

        let mut pass = 0;
        for position in 0..self.batching.batches.len() {
            let (size, replays) = self.batching.batches[position];
            for _ in 0..replays {
                run.begin_passes(stage, pass, size)?;
                self.replay(run, size)?;
                run.end_passes(shape.nodes * size, self.kernels * size);
                pass += size;
            }
        }
        for pass in pass..passes {
            run.begin_passes(stage, pass, 1)?;
            self.launch_plainly(run, stage)?;
            run.end_passes(shape.nodes, self.kernels);
        }
        Ok(())
    }

    fn replay(&mut self, run: &mut Run<'_, '_>, size: u64) -> Result<()> {
        let mut position = self.batch(run.compiled, run.resolver, run.bindings, run.notes, size)?;
        match self.batches[position].patch(run.resolver, &mut self.blanks, run.bindings) {
            Ok(patched) => run.counts.patches += patched,
            Err(error) => {
                self.batches.remove(position);
                let RunError::Backend { error: refusal, .. } = &error else { return Err(error) };
                if refusal.kind != Failure::Driver {
                    return Err(error);
                }
                let note = format!("a graph was rebuilt, because the driver refused to patch it: {refusal}");
                run.notes.extend((!run.notes.contains(&note)).then_some(note));
                position = self.batch(run.compiled, run.resolver, run.bindings, run.notes, size)?;
            }
        }
        let batch = &mut self.batches[position];
        // SAFETY: the executor's owner keeps all buffers and kernels alive until its runs have ended.
        unsafe { batch.graph.replay(run.stream) }?;
        run.counts.launches += 1;
        run.bindings.rename(&batch.region.renaming);
        Ok(())
    }

    fn launch_plainly(&mut self, run: &mut Run<'_, '_>, stage: &Stage) -> Result<()> {
        self.make_blanks(run.compiled, run.resolver);
        for (step, task) in stage.steps.iter().zip(&mut self.blanks) {
            run.resolver.fill(task, step, false, run.bindings)?;
            // SAFETY: the executor's owner keeps all buffers and kernels alive until its runs have ended.
            unsafe { run.stream.submit(task) }?;
            if run.policy == Policy::LocateFaults {
                Stream::synchronize(run.stream).map_err(|error| error.in_task(task))?;
            }
        }
        run.counts.launches += self.kernels;
        run.bindings.rename(&stage.renaming);
        Ok(())
    }
}
