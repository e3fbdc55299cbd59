//! Runs one stage: chooses its batches, builds them when they are first needed, and replays them.

use std::ops::Range;

use graphlaunch_compiler::Compiled;
use graphlaunch_ir::{Callee, CaptureId, MAX_NODES, Op, PrimaryMap, Stage, StageId, Step, captured};
use graphlaunch_model::{
    Batching, Demand, LaunchCosts, MAX_BATCH_NODES, PassShape, Timeline, choose_batching,
};

use crate::backend::{BackendError, Failure, Graph, Stream, Task, Work};
use crate::batch::{self, Batch};
use crate::error::{Result, RunError};
use crate::executor::Policy;
use crate::run::Run;
use crate::trial::{deciding, try_out};

/// The most graphs that one stage keeps.
const MAX_BATCHES: usize = 8;
/// After this many runs of one count, no larger graph is worth looking for.
const MANY_RUNS: u64 = 8192;
/// The passes in a typical hand-written graph.
const HAND_WRITTEN_BATCH: u64 = 100;
/// Capturing a node again costs about as much as patching this many.
const CAPTURE_IN_PATCHES: u64 = 12;

/// How a stage has been run so far. The runtime assumes that it will be run about as much again, and builds a
/// larger graph once that would repay its cost.
#[derive(Clone, Default)]
struct History {
    passes: u64,
    last_count: Option<u64>,
    /// How many times in a row it was that count.
    streak: u64,
}

impl History {
    fn add(&mut self, count: u64) {
        let streak = if self.last_count == Some(count) { self.streak + 1 } else { 1 };
        *self = Self { passes: self.passes.saturating_add(count), last_count: Some(count), streak };
    }

    /// Whether to choose batch sizes again. More history can justify a larger graph, but only once it has
    /// doubled.
    fn is_due_for_a_choice(&self) -> bool {
        self.streak.is_power_of_two() && self.streak <= MANY_RUNS
    }
}

/// What a capture's code queued in a trial.
pub struct TrialCapture {
    /// The code.
    pub capture: CaptureId,
    /// Its step, and the place where the user wrote that.
    pub label: std::sync::Arc<str>,
    /// What it queued.
    pub graph: captured::Graph,
}

pub(crate) type StageRunners = PrimaryMap<StageId, StageRunner>;

pub(crate) struct StageRunner {
    id: StageId,
    /// The user's kernels in one pass, apart from those that the device counts.
    kernels: u64,
    /// Whether it has conditional nodes, which cannot be launched plainly.
    needs_graph: bool,
    /// Whether a capture's code must be called on every pass. The stage then has no shape, and so no graphs.
    forbids_replays: bool,
    /// Worked out when a graph is first considered.
    shape: Option<PassShape>,
    blanks: Vec<Task>,
    /// Least recently used first.
    batches: Vec<Batch>,
    history: History,
    /// The last choice, and whether it still stands for the last count.
    batching: Batching,
    settled_choice: bool,
}

impl StageRunner {
    pub fn new(id: StageId, stage: &Stage) -> Self {
        let is_counted = |op: &&Op| matches!(op, Op::Launch(launch) if matches!(launch.callee, Callee::Kernel(_)) && launch.guard.is_none());
        let ops = || stage.steps.iter().map(|step| &step.op);
        Self {
            id,
            kernels: ops().filter(is_counted).count() as u64,
            needs_graph: ops().any(|op| matches!(op, Op::Conditional(_))),
            forbids_replays: false,
            shape: None,
            blanks: Vec::new(),
            batches: Vec::new(),
            history: History::default(),
            batching: Batching::default(),
            settled_choice: false,
        }
    }

    pub fn forbids_replays(&self) -> bool {
        self.forbids_replays
    }

    pub fn batching(&self) -> &Batching {
        &self.batching
    }

    pub fn graphs(&self) -> impl Iterator<Item = &dyn Graph> {
        self.batches.iter().map(|batch| &*batch.graph)
    }

    /// Gives up the graphs, each with its number of nodes.
    pub fn take_graphs(&mut self) -> impl Iterator<Item = (usize, Box<dyn Graph>)> {
        self.settled_choice = false;
        self.batches.drain(..).map(|batch| (batch.region.nodes.len(), batch.graph))
    }

    /// Makes the next run choose again.
    pub fn reconsider(&mut self) {
        self.settled_choice = false;
    }

    /// Takes over what `older` has learnt, and gives the sizes of its graphs.
    pub fn inherit(&mut self, older: &Self) -> Vec<u64> {
        self.history = older.history.clone();
        older.batches.iter().map(|batch| batch.size).collect()
    }

    fn stage<'a>(&self, compiled: &'a Compiled) -> &'a Stage {
        &compiled.schedule.stages[self.id]
    }

    fn make_blanks(&mut self, run: &Run<'_, '_>) {
        if self.blanks.is_empty() {
            self.blanks = run.resolver.blanks(&self.stage(run.compiled).node_steps());
        }
    }

    /// Tries out the code of each capture.
    pub fn inspect<'a>(&self, run: &Run<'a, '_>) -> Result<Vec<(&'a Step, TrialCapture)>> {
        let mut found = Vec::new();
        for step in &self.stage(run.compiled).steps {
            let Op::Capture(capture, _) = step.op else { continue };
            let mut task = run.resolver.blank(step);
            // A step whose slices are out of range here is one that never runs.
            if run.resolver.fill(&mut task, step, false, run.bindings).is_ok()
                && let Work::Capture(code) = &task.work
            {
                let graph =
                    try_out(&**run.resolver.context.backend(), code).map_err(|error| error.in_task(&task))?;
                found.push((step, TrialCapture { capture, label: task.label, graph }));
            }
        }
        Ok(found)
    }

    /// Works out the shape of a pass, with each capture counted as the nodes that it holds.
    pub fn measure(&mut self, run: &mut Run<'_, '_>) -> Result<()> {
        let stage = self.stage(run.compiled);
        let is_due = self.shape.is_none() && !self.forbids_replays;
        let Some(mut shape) = is_due.then(|| run.compiled.shape(stage)).flatten() else { return Ok(()) };
        let (captures, allows_replays) = deciding(|| match run.policy {
            Policy::Lockstep(_) => Ok(Vec::new()),
            _ => self.inspect(run),
        });
        // What cannot be captured does not matter to plain launches.
        if !allows_replays
            && let Some(step) = stage.steps.iter().find(|step| matches!(step.op, Op::Capture(..)))
        {
            let cause = "captured code changes its own variables, and so must be called on every pass";
            if self.needs_graph {
                let message = format!("{}: {cause}, but a choice beside it needs a graph", step.site);
                return Err(BackendError::new(Failure::Foreign, message).into());
            }
            run.add_note(format!("the steps around {} are launched plainly: {cause}", step.site));
            self.forbids_replays = true;
            return Ok(());
        }
        let captures = captures?;
        let more: u64 =
            captures.iter().map(|(_, inspected)| inspected.graph.all_work().len() as u64 - 1).sum();
        (shape.nodes, shape.depth, shape.relaxed) =
            (shape.nodes + more, shape.depth + more, shape.relaxed && more < shape.nodes);
        shape.operands += more;
        let changes_each_pass = |step: &Step| {
            let mut changes = false;
            step.op.each_expr(|expr| {
                changes |= stage.repeat.as_ref().is_some_and(|repeat| expr.period_in(repeat.index).is_none())
            });
            changes
        };
        if captures.iter().any(|(step, _)| changes_each_pass(step)) {
            shape.indexed = shape.nodes * CAPTURE_IN_PATCHES;
        }
        graphlaunch_log::debug!(
            "batch: a pass of {} has {} nodes, {} on its longest path and {} that its index patches; its swaps and alternating values repeat every {}",
            self.id,
            shape.nodes,
            shape.depth,
            shape.indexed,
            shape.period
        );
        self.shape = Some(shape);
        Ok(())
    }

    /// How to run `passes` passes, given that they are certain to be run `times` times.
    fn choose(&self, policy: Policy, costs: &LaunchCosts, passes: u64, times: u64) -> Batching {
        let mut batching = match (&self.shape, policy) {
            (None, _) | (_, Policy::Plain | Policy::LocateFaults) => {
                Batching { batches: Vec::new(), plain: passes }
            }
            (Some(shape), _) => self.choose_graphs(policy, costs, shape, passes, times),
        };
        if self.needs_graph && batching.plain > 0 {
            batching.batches.push((1, std::mem::take(&mut batching.plain)));
        }
        batching
    }

    fn choose_graphs(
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
            Policy::Batch(size) | Policy::Lockstep(size) => size.min(MAX_NODES / shape.nodes),
            Policy::LikeHandWritten => {
                let size = HAND_WRITTEN_BATCH.min(MAX_BATCH_NODES / shape.nodes).max(1);
                if shape.period <= HAND_WRITTEN_BATCH { size.next_multiple_of(shape.period) } else { size }
            }
            _ => return by_model(passes),
        };
        let size = size.min(passes).max(1);
        // Each rank has its own calibration, so the cost model could make ranks choose differently.
        let mut batching = if matches!(policy, Policy::Lockstep(_)) {
            Batching { batches: Vec::new(), plain: passes % size }
        } else {
            by_model(passes % size)
        };
        batching.batches.splice(..0, (passes >= size).then_some((size, passes / size)));
        batching
    }

    /// Adds the next run of `passes` passes to `timeline`, if a step takes `step_time`.
    pub fn predict(
        &self,
        timeline: &mut Timeline,
        compiled: &Compiled,
        policy: Policy,
        costs: &LaunchCosts,
        passes: u64,
        step_time: f64,
    ) {
        if let Some(shape) = self.shape.or_else(|| compiled.shape(self.stage(compiled))) {
            let is_built = |size| self.batches.iter().any(|batch| batch.size == size);
            timeline.add(
                costs,
                &shape,
                &self.choose(policy, costs, passes, 1),
                step_time * shape.nodes as f64,
                is_built,
            );
        }
    }

    /// Chooses the graphs that many runs of `passes` passes would come to use, and with `builds` builds them.
    pub fn prepare(&mut self, run: &mut Run<'_, '_>, passes: u64, builds: bool) -> Result<()> {
        let costs = run.resolver.context.costs();
        self.history = History { passes: 0, last_count: Some(passes), streak: MANY_RUNS + 1 };
        let sizes: Vec<u64> =
            self.choose(run.policy, costs, passes, 1).batches.iter().map(|(size, _)| *size).collect();
        if builds {
            self.build(run, &sizes)?;
        }
        (self.batching, self.settled_choice) = (self.choose(run.policy, costs, passes, 1), true);
        self.log_choice(self.stage(run.compiled), passes);
        Ok(())
    }

    fn log_choice(&self, stage: &Stage, passes: u64) {
        if !graphlaunch_log::enabled!(DEBUG) {
            return;
        }
        let site =
            stage.repeat.as_ref().map(|repeat| &repeat.site).or(stage.steps.first().map(|step| &step.site));
        let graphs =
            self.batching.batches.iter().map(|(size, replays)| format!("{replays} x a graph of {size}, "));
        graphlaunch_log::debug!(
            "batch: {} at {}, with a count of {passes} after {} so far: {}{} launched plainly",
            self.id,
            site.map(ToString::to_string).unwrap_or_default(),
            self.history.passes,
            graphs.collect::<String>(),
            self.batching.plain,
        );
    }

    /// Builds graphs of these sizes. Their first replays upload them: on Hopper, two uploads in a row left
    /// every later node 0.2 µs slower.
    pub fn build(&mut self, run: &mut Run<'_, '_>, sizes: &[u64]) -> Result<()> {
        if self.stage(run.compiled).steps.is_empty() || self.forbids_replays {
            return Ok(());
        }
        sizes.iter().try_for_each(|size| self.batch(run, *size).map(drop))
    }

    /// The position of the graph of `size` passes, built if need be.
    fn batch(&mut self, run: &mut Run<'_, '_>, size: u64) -> Result<usize> {
        match self.batches.iter().position(|batch| batch.size == size) {
            Some(found) if found + 1 == self.batches.len() => {}
            Some(found) => self.batches[found..].rotate_left(1),
            None => {
                self.make_blanks(run);
                if self.batches.len() >= MAX_BATCHES && run.may_fall_back() {
                    self.batches.remove(0);
                }
                let region = run.compiled.region(self.id, size);
                self.batches.push(Batch::build(run, size, region, &mut self.blanks)?);
                self.settled_choice = false;
            }
        }
        Ok(self.batches.len() - 1)
    }

    /// Runs some passes. The loop's index, if there is a loop, is the innermost of `run`.
    pub fn run(&mut self, run: &mut Run<'_, '_>, passes: Range<u64>, times: u64) -> Result<()> {
        let (stage, count) = (self.stage(run.compiled), passes.end - passes.start);
        if stage.steps.is_empty() {
            run.bindings.rename(&stage.renaming.repeated(count));
            return Ok(());
        }
        if run.appending {
            return self.append(run, passes);
        }
        let same_count = self.history.last_count == Some(count);
        if !(self.settled_choice && same_count) || self.history.is_due_for_a_choice() {
            self.batching = self.choose(run.policy, run.resolver.context.costs(), count, times);
            self.settled_choice = true;
            self.log_choice(stage, count);
        }
        self.history.add(count);

        let mut pass = passes.start;
        for position in 0..self.batching.batches.len() {
            let (size, replays) = self.batching.batches[position];
            for _ in 0..replays {
                run.begin_passes(stage, pass, size)?;
                self.replay(run, size)?;
                run.end_passes(stage.steps.len() as u64 * size, self.kernels * size);
                pass += size;
            }
        }
        (pass..passes.end).try_for_each(|pass| self.launch_plainly(run, pass))
    }

    /// The single graph that ran all passes last time, if a run of as many passes would choose it again.
    pub fn again(&mut self) -> Option<&mut dyn Graph> {
        let (&[(size, 1)], 0) = (&self.batching.batches[..], self.batching.plain) else { return None };
        let stands = self.settled_choice && !self.history.is_due_for_a_choice();
        let batch = self.batches.last_mut().filter(|batch| stands && batch.size == size)?;
        self.history.add(size);
        Some(&mut *batch.graph)
    }

    fn replay(&mut self, run: &mut Run<'_, '_>, size: u64) -> Result<()> {
        let mut position = self.batch(run, size)?;
        match self.batches[position].patch(run, &mut self.blanks) {
            Ok(patched) => run.counts.patches += patched,
            Err(error) => {
                self.batches.remove(position);
                match &error {
                    RunError::Backend { error: refusal, .. }
                        if refusal.kind == Failure::Driver && run.may_fall_back() =>
                    {
                        run.add_note(format!(
                            "a graph was built anew, because the old one could not be changed: {refusal}"
                        ));
                    }
                    _ => return Err(error),
                }
                position = self.batch(run, size)?;
            }
        }
        let batch = &mut self.batches[position];
        // SAFETY: the executor's owner keeps all buffers and kernels alive until its runs have ended.
        unsafe { batch.graph.replay(run.stream) }?;
        run.counts.launches += 1;
        run.bindings.rename(&batch.region.renaming);
        Ok(())
    }

    fn launch_plainly(&mut self, run: &mut Run<'_, '_>, pass: u64) -> Result<()> {
        let stage = self.stage(run.compiled);
        run.begin_passes(stage, pass, 1)?;
        self.make_blanks(run);
        for (step, task) in stage.steps.iter().flat_map(Step::opened).zip(&mut self.blanks) {
            run.resolver.fill(task, step, false, run.bindings)?;
            // SAFETY: the executor's owner keeps all buffers and kernels alive until its runs have ended.
            unsafe { run.stream.submit(task) }?;
            if run.policy == Policy::LocateFaults {
                Stream::synchronize(run.stream).map_err(|error| error.in_task(task))?;
            }
            run.counts.launches += u64::from(
                matches!(&step.op, Op::Launch(launch) if !matches!(launch.callee, Callee::Builtin(..))),
            );
        }
        run.bindings.rename(&stage.renaming);
        run.end_passes(stage.steps.len() as u64, self.kernels);
        Ok(())
    }

    /// Adds the passes to someone else's capture of the run's stream.
    fn append(&mut self, run: &mut Run<'_, '_>, passes: Range<u64>) -> Result<()> {
        let (stage, count) = (self.stage(run.compiled), passes.end - passes.start);
        // Captures cannot nest, but plain launches on the stream are captured all the same.
        let has_closure_or_event = |step: &Step| step.op.is_foreign() && !matches!(step.op, Op::Subgraph(_));
        if stage.steps.iter().any(has_closure_or_event) && !self.needs_graph {
            return passes.into_iter().try_for_each(|pass| self.launch_plainly(run, pass));
        }
        self.make_blanks(run);
        if count.saturating_mul(self.blanks.len() as u64) > MAX_NODES {
            return Err(run.refuse(
                &stage.steps[0],
                format!("written out for a capture, its loop passes the limit of {MAX_NODES} nodes"),
            ));
        }
        run.begin_passes(stage, passes.start, count)?;
        let region = run.compiled.region(self.id, count);
        run.stream.append(&batch::nodes(run, &region, &mut self.blanks)?)?;
        run.bindings.rename(&region.renaming);
        Ok(())
    }
}
