//! A schedule with all that its runs need.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use graphlaunch_compiler::{Compiled, affected_by, check_ranges};
use graphlaunch_ir::{BufferId, Counted, Item, Loop, Note, Number, Op, Program, Stage, Storage, Var};
use graphlaunch_model::{Batching, Timeline};

use crate::arena::Arena;
use crate::attachments::Attachments;
use crate::backend::{BackendError, Failure, Memory, Recording, Space, Stream};
use crate::bindings::Bindings;
use crate::error::{Result, RunError};
use crate::ordering::{Footprint, uses};
use crate::run::Run;
use crate::stage::StageRunner;
use crate::tasks::{LoadedKernel, Resolver};
use crate::watch::{Observer, Watch};
use crate::{Attachment, Context, Counts, LoopCounts, Pool, lock};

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
    /// This many, and nothing depends on a measurement or on a refusal, so that all ranks act alike.
    Lockstep(u64),
    /// As many as the cost model advises.
    Model,
}

/// What an executor is made of. The lists are in the order of the program's tables.
pub struct Setup {
    /// The schedule.
    pub compiled: Compiled,
    /// The kernels.
    pub kernels: Vec<LoadedKernel>,
    /// What the foreign steps need.
    pub attachments: Vec<Attachment>,
    /// Where temporaries and spare graphs come from.
    pub pool: Arc<Pool>,
}

/// Where a run begins: at which item, and at which pass of that.
#[derive(Clone, Copy, Default)]
struct Start {
    item: usize,
    pass: u64,
}

/// A schedule with its graphs and temporaries. Dropping it waits for its runs.
pub struct Executor {
    context: Arc<Context>,
    compiled: Compiled,
    kernels: Vec<LoadedKernel>,
    attachments: Attachments,
    pool: Arc<Pool>,
    policy: Policy,
    runners: Vec<StageRunner>,
    bindings: Bindings,
    footprint: Arc<Footprint>,
    /// For each buffer that is used, whether it may be written.
    uses: Vec<Option<bool>>,
    arena: Arc<Arena>,
    _staging: Option<Box<dyn Memory>>,
    /// The parameters that were set since the last run.
    unchecked: Vec<Var>,
    /// For each parameter that has been set, the steps to check when it is.
    affected: BTreeMap<Var, Program>,
    loops: BTreeMap<Var, LoopCounts>,
    notes: Vec<String>,
}

impl Executor {
    /// An executor that launches plainly until it is given another policy.
    ///
    /// # Safety
    /// The program's buffers must outlive the executor, and each step must keep to its effects.
    pub unsafe fn new(context: Arc<Context>, setup: Setup) -> Result<Self> {
        let Setup { compiled, kernels, attachments, pool } = setup;
        let schedule = &compiled.schedule;
        let mut bindings = Bindings::new(&schedule.program);
        let staged = || {
            (0..)
                .map(BufferId)
                .zip(&schedule.program.buffers)
                .filter(|(_, buffer)| buffer.storage == Storage::Staging)
        };
        let room = |buffer: &graphlaunch_ir::Buffer| (buffer.bytes() + 1).next_multiple_of(16);
        let bytes: usize = staged().map(|(_, buffer)| room(buffer)).sum();
        let staging = (bytes > 0).then(|| context.backend().allocate(bytes, Space::Pinned)).transpose()?;
        let mut next = staging.as_ref().map_or(0, |memory| memory.address());
        for (id, buffer) in staged() {
            bindings.set_home(id, next);
            next += room(buffer) as u64;
        }
        let footprint = Arc::new(Footprint::of(schedule));
        let mut executor = Self {
            runners: schedule
                .stages
                .iter()
                .enumerate()
                .map(|(position, stage)| StageRunner::new(position, stage))
                .collect(),
            attachments: Attachments::new(attachments, footprint.clone()),
            uses: uses(schedule),
            arena: pool.arena(&context, &schedule.slots)?,
            context,
            compiled,
            kernels,
            pool,
            policy: Policy::Plain,
            bindings,
            footprint,
            _staging: staging,
            unchecked: Vec::new(),
            affected: BTreeMap::new(),
            loops: BTreeMap::new(),
            notes: Vec::new(),
        };
        executor.move_into_arena();
        Ok(executor)
    }

    fn move_into_arena(&mut self) {
        let addresses = self.arena.addresses(&self.context, &self.compiled.schedule);
        self.compiled
            .schedule
            .placed
            .iter()
            .for_each(|(buffer, slot)| self.bindings.set_home(*buffer, addresses[*slot]));
        self.forget_old_addresses();
    }

    /// Narrows the memory that runs are ordered by to what they use now. No run may be queued.
    pub fn forget_old_addresses(&mut self) {
        let buffers = (0..).map(BufferId).zip(&self.compiled.schedule.program.buffers).zip(&self.uses);
        let own = buffers.filter(|((_, buffer), _)| !buffer.storage.is_internal()).filter_map(
            |((id, buffer), writes)| {
                let address = self.bindings.address(id);
                Some((address..address + buffer.bytes() as u64, (*writes)?))
            },
        );
        let arena = self.arena.ranges().filter(|_| !self.compiled.schedule.slots.is_empty());
        // Code that shares a stream tends to share a library's workspace too.
        let streams = self
            .capture_streams()
            .filter_map(|stream| stream.raw())
            .map(|handle| handle as u64..handle as u64 + 1);
        self.footprint.set_ranges(own.chain(arena.chain(streams).map(|range| (range, true))).collect());
    }

    fn capture_streams(&self) -> impl Iterator<Item = &Arc<dyn Stream>> {
        self.attachments.table.iter().filter_map(|attachment| {
            if let Attachment::Capture(stream, _) = attachment { Some(stream) } else { None }
        })
    }

    /// The stream for blocking runs: that of the captured code, so that its earlier work comes first.
    pub fn own_stream(&self) -> Arc<dyn Stream> {
        self.capture_streams().next().unwrap_or(self.context.stream()).clone()
    }

    /// The schedule.
    pub fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    /// Sets the policy. One that uses graphs first tries out each capture, so that it fails now if it must.
    pub fn set_policy(&mut self, policy: Policy) -> Result<()> {
        self.policy = policy;
        self.runners.iter_mut().for_each(StageRunner::reconsider);
        if matches!(policy, Policy::Plain | Policy::LocateFaults) {
            Ok(())
        } else {
            self.survey(|run, runner, _, _| runner.measure(run))
        }
    }

    /// Changes a parameter for later runs. `recorded` is the program that was compiled.
    pub fn set_parameter(&mut self, recorded: &Program, parameter: Var, value: Number) {
        self.bindings.set_parameter(parameter, value);
        self.affected.entry(parameter).or_insert_with(|| affected_by(recorded, parameter));
        self.unchecked.extend((!self.unchecked.contains(&parameter)).then_some(parameter));
    }

    /// The parameters' present values.
    pub fn parameters(&self) -> &BTreeMap<Var, Number> {
        self.bindings.parameters()
    }

    /// Gives a buffer other memory for later runs.
    ///
    /// # Safety
    /// The memory must outlive those runs, and be aligned, and overlap the other buffers, as the old does.
    pub unsafe fn rebind(&mut self, buffer: BufferId, address: u64) {
        self.bindings.set_home(buffer, address);
        let bytes = self.compiled.schedule.program[buffer].bytes() as u64;
        self.uses[buffer.index()]
            .into_iter()
            .for_each(|writes| self.footprint.add_range(address..address + bytes, writes));
    }

    /// The state of a run on `stream`, and the runners that it drives.
    fn begin<'a, 'o>(&'a mut self, stream: &'a dyn Stream) -> (Run<'a, 'o>, &'a mut [StageRunner]) {
        self.bindings.indices.clear();
        let run = Run {
            compiled: &self.compiled,
            resolver: Resolver {
                context: &self.context,
                program: &self.compiled.schedule.program,
                kernels: &self.kernels,
                attachments: &self.attachments,
            },
            pool: &self.pool,
            footprint: &self.footprint,
            policy: self.policy,
            stream,
            appending: false,
            bindings: &mut self.bindings,
            notes: &mut self.notes,
            counts: Counts::default(),
            loops: &mut self.loops,
            watch: None,
            passes_at_once: 1,
            first_pass: 0,
        };
        (run, &mut self.runners)
    }

    /// Calls `visit` on each stage's runner, with its position and the passes that it runs at a time.
    fn survey(
        &mut self,
        mut visit: impl FnMut(&mut Run<'_, '_>, &mut StageRunner, usize, u64) -> Result<()>,
    ) -> Result<()> {
        let stream = self.own_stream();
        let (mut run, runners) = self.begin(&*stream);
        run.survey(&run.compiled.schedule.items, &mut |run, stage, passes| {
            match visit(run, &mut runners[stage], stage, passes) {
                // The first pass of a loop that makes none need not be valid; a real run reports the rest.
                Err(RunError::Step(_)) => Ok(()),
                result => result,
            }
        })
    }

    /// Builds now the graphs that many runs would come to use. Nothing is launched.
    pub fn prepare(&mut self) -> Result<()> {
        self.survey(|run, runner, _, passes| runner.prepare(run, passes))
    }

    /// Takes over the graphs of `older`, updating those that have the same form and rebuilding the rest.
    pub fn succeed(&mut self, older: &mut Self) -> Result<()> {
        let sizes: Vec<Vec<u64>> =
            self.runners.iter_mut().zip(&older.runners).map(|(own, old)| own.inherit(old)).collect();
        older.donate_graphs();
        let built = self.survey(|run, runner, stage, passes| {
            let fitting: Vec<u64> =
                sizes.get(stage).into_iter().flatten().copied().filter(|size| *size <= passes).collect();
            runner.build(run, &fitting)
        });
        self.pool.set_spares(Vec::new());
        built
    }

    /// Gives the captures other code for the same streams, once the queued runs have ended. It refuses
    /// unless it launches plainly and has no graph, since a graph holds what the old code queued.
    pub fn replace_captured_code(&mut self, attachments: &[Attachment]) -> bool {
        let has_same_stream = |pair: (&Attachment, &Attachment)| matches!(pair, (Attachment::Capture(old, _), Attachment::Capture(new, _)) if Arc::ptr_eq(old, new));
        let is_possible = self.policy == Policy::Plain
            && self.graphs().next().is_none()
            && self.attachments.table.len() == attachments.len()
            && self.attachments.table.iter().zip(attachments).all(has_same_stream)
            && self.wait().is_ok();
        if is_possible {
            self.attachments.table.clone_from_slice(attachments);
        }
        is_possible
    }

    /// Leaves the graphs in the pool, for another executor to update.
    pub fn donate_graphs(&mut self) {
        let graphs: Vec<_> = self.runners.iter_mut().flat_map(StageRunner::take_graphs).collect();
        if !graphs.is_empty() {
            self.pool.set_spares(graphs);
        }
    }

    /// Captures each captured step into a graph that never runs, and gives its attachment's position, its
    /// label and its contents.
    pub fn inspect_captures(&mut self) -> Result<Vec<(usize, Arc<str>, Recording)>> {
        let mut found = Vec::new();
        self.survey(|run, runner, stage, _| {
            let steps = run.compiled.schedule.stages[stage].all_steps();
            for (position, task, recording) in runner.inspect(run)? {
                if let Op::Foreign(foreign) = &steps[position].op {
                    found.push((foreign.id, task.label, recording));
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn check_parameters(&mut self) -> Result<()> {
        while let Some(parameter) = self.unchecked.last() {
            check_ranges(&self.affected[parameter], self.bindings.parameters())?;
            self.unchecked.pop();
        }
        Ok(())
    }

    /// Queues one run on `stream`, behind any run elsewhere that it conflicts with.
    pub fn enqueue(&mut self, stream: &Arc<dyn Stream>, observer: Option<Observer<'_>>) -> Result<Counts> {
        self.loops.values_mut().for_each(|counts| *counts = LoopCounts::default());
        self.enqueue_from(stream, observer, Start::default())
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

    fn enqueue_from(
        &mut self,
        stream: &Arc<dyn Stream>,
        observer: Option<Observer<'_>>,
        start: Start,
    ) -> Result<Counts> {
        self.check_parameters()?;
        if !self.compiled.schedule.slots.is_empty() && !self.pool.has_arena(&self.arena) {
            self.wait()?;
            self.arena = self.pool.arena(&self.context, &self.compiled.schedule.slots)?;
            self.move_into_arena();
        }
        if !self.attachments.table.is_empty()
            && let Some((error, false)) = lock(&self.footprint.failure).take()
        {
            return Err(error.into());
        }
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
        fn needs_host(items: &[Item], stages: &[Stage]) -> bool {
            items.iter().any(|item| match item {
                Item::Stage(stage) => {
                    stages[*stage].pacing.is_some()
                        || stages[*stage].repeat.as_ref().is_some_and(|repeat| repeat.stop.is_some())
                }
                Item::Loop(repeat, body) => repeat.stop.is_some() || needs_host(body, stages),
                Item::Switch(..) | Item::Break(_) => true,
            })
        }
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
            if self.attachments.table.is_empty() { None } else { lock(&self.footprint.failure).take() };
        Ok(waited.and(failure.map_or(Ok(()), |(error, _)| Err(error)))?)
    }

    /// Calls `visit` on each count that the device kept in the last run, which must have finished.
    fn device_counts(&self, mut visit: impl FnMut(Counted, u64)) -> Result<()> {
        let Some((buffer, tallies)) = &self.compiled.schedule.tallies else { return Ok(()) };
        for tally in tallies {
            let mut word = [0; 8];
            // SAFETY: the word is inside the executor's own buffer, and no run is writing it.
            unsafe {
                self.context
                    .backend()
                    .read_pinned(self.bindings.address(*buffer) + 8 * tally.word as u64, &mut word)
            }?;
            tally.means.iter().for_each(|counted| visit(*counted, u64::from_le_bytes(word)));
        }
        Ok(())
    }

    /// Adds the kernels that the device chose to run to the counts of the last run, which has finished.
    pub fn complete(&self, mut counts: Counts) -> Result<Counts> {
        self.device_counts(|counted, times| {
            counts.kernels += if let Counted::Kernels(each) = counted { each * times } else { 0 }
        })?;
        Ok(counts)
    }

    /// What each loop did in the last run, by its index. Waits for that run if the device counted.
    pub fn loops(&self) -> Result<BTreeMap<Var, LoopCounts>> {
        let mut loops = self.loops.clone();
        if self.compiled.schedule.tallies.is_some() {
            self.wait()?;
        }
        self.device_counts(|counted, times| match counted {
            Counted::Passes(index, each) => loops.entry(index).or_default().passes += each * times,
            Counted::Stopped(index) => loops.entry(index).or_default().stopped += times,
            Counted::Exhausted(index) => loops.entry(index).or_default().exhausted += times,
            Counted::Kernels(_) => {}
        })?;
        Ok(loops)
    }

    /// The passes of a loop, if they are known ahead.
    fn passes(&self, repeat: Option<&Loop>) -> Option<u64> {
        repeat.map_or(Some(1), |repeat| {
            self.bindings.count(&repeat.count).ok().filter(|_| repeat.stop.is_none())
        })
    }

    /// The steps of the next run, if they are known ahead.
    pub fn steps(&self) -> Option<u64> {
        self.steps_in(&self.compiled.schedule.items)
    }

    fn steps_in(&self, items: &[Item]) -> Option<u64> {
        items.iter().try_fold(0, |sum: u64, item| {
            let (repeat, each) = match item {
                Item::Stage(stage) => {
                    let stage = Some(&self.compiled.schedule.stages[*stage])
                        .filter(|stage| stage.pacing.as_ref().is_none_or(|pacing| pacing.report.is_none()))?;
                    (stage.repeat.as_ref(), stage.steps.len() as u64)
                }
                Item::Loop(repeat, body) => (Some(repeat), self.steps_in(body)?),
                Item::Break(_) => (None, 0),
                Item::Switch(..) => return None,
            };
            sum.checked_add(self.passes(repeat)?.checked_mul(each)?)
        })
    }

    /// The model's time for the next run, creation included, if a step takes `step_time` on average
    /// inside a graph. There is none where the host drives a loop, or a flag decides.
    pub fn predict(&self, step_time: Duration) -> Option<Duration> {
        let (costs, schedule, mut timeline) =
            (self.context.costs(), &self.compiled.schedule, Timeline::default());
        for item in &schedule.items {
            let (Item::Stage(stage), None) = (item, &schedule.tallies) else { return None };
            let passes = self.passes(schedule.stages[*stage].repeat.as_ref())?;
            self.runners[*stage].predict(
                &mut timeline,
                &self.compiled,
                self.policy,
                costs,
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

    /// The driver's handles of each graph, where there is a driver.
    pub fn graphs(&self) -> impl Iterator<Item = Option<(usize, usize)>> {
        self.runners.iter().flat_map(StageRunner::graphs).map(|graph| graph.raw())
    }

    /// What the compiler did, and the fallbacks taken since.
    pub fn notes(&self) -> impl Iterator<Item = Note> + '_ {
        self.compiled
            .notes()
            .into_iter()
            .chain(self.notes.iter().map(|text| Note { pass: "run", text: text.clone() }))
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // A fault is sticky, so the next call on the device reports it.
        let _ = self.context.ordering.wait_for_runs(&self.footprint);
    }
}
