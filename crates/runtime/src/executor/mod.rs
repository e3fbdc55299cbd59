//! A schedule with all that its runs need.

mod accounts;
mod runs;

use std::collections::BTreeMap;
use std::sync::Arc;

use graphlaunch_compiler::{Compiled, affected_by, passed_only_as};
use graphlaunch_ir::{
    BufferId, KernelId, Number, PrimaryMap, Program, ScalarType, SecondaryMap, StageId, Storage, Var,
};

use crate::arena::Arena;
use crate::attachments::Callbacks;
use crate::backend::{Memory, Space, Stream};
use crate::bindings::Bindings;
use crate::error::{Result, RunError};
use crate::ordering::{Footprint, uses};
use crate::run::Run;
use crate::stage::{StageRunner, StageRunners, TrialCapture};
use crate::tasks::{LoadedKernel, Resolver};
use crate::{Attachments, Context, Counts, LoopCounts, Pool};

/// How many passes go into a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// None: every step is launched on its own.
    Plain,
    /// None, and each step is waited for, so that a fault names its step.
    LocateFaults,
    /// About a hundred, as in a hand-written graph.
    LikeHandWritten,
    /// This many.
    Batch(u64),
    /// This many, and nothing depends on a measurement or on a refusal, so that all ranks act alike.
    Lockstep(u64),
    /// As many as the cost model advises.
    Model,
}

/// What an executor is made of.
pub struct Setup {
    /// The schedule.
    pub compiled: Compiled,
    /// The kernels.
    pub kernels: PrimaryMap<KernelId, LoadedKernel>,
    /// What the foreign steps need.
    pub attachments: Attachments,
    /// Where temporaries and spare graphs come from.
    pub pool: Arc<Pool>,
}

/// A run that can be repeated without walking the schedule, as long as the bindings have this version.
#[derive(Clone, Copy)]
struct RepeatableRun {
    counts: Counts,
    version: u64,
}

/// A schedule with its graphs and temporaries. Dropping it waits for its runs.
pub struct Executor {
    context: Arc<Context>,
    compiled: Compiled,
    kernels: PrimaryMap<KernelId, LoadedKernel>,
    attachments: Attachments,
    callbacks: Callbacks,
    pool: Arc<Pool>,
    policy: Policy,
    runners: StageRunners,
    bindings: Bindings,
    footprint: Arc<Footprint>,
    /// For each buffer that is used, whether it may be written.
    uses: SecondaryMap<BufferId, Option<bool>>,
    arena: Arc<Arena>,
    _staging: Option<Box<dyn Memory>>,
    /// The parameters that were set since the last run.
    unchecked: Vec<Var>,
    /// For each parameter that has been set, the types that it must fit, if that is all.
    passed_as: BTreeMap<Var, Option<Vec<ScalarType>>>,
    /// For each one that has needed more, the steps to check.
    affected: BTreeMap<Var, Program>,
    loops: BTreeMap<Var, LoopCounts>,
    notes: Vec<String>,
    /// The last run, if it left the bindings as it found them.
    repeatable: Option<RepeatableRun>,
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
        let staged =
            || schedule.program.buffers.iter().filter(|(_, buffer)| buffer.storage == Storage::Staging);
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
            runners: schedule.stages.iter().map(|(id, stage)| StageRunner::new(id, stage)).collect(),
            attachments,
            callbacks: Callbacks::new(footprint.clone()),
            uses: uses(schedule),
            arena: pool.arena(&context, schedule.slots.as_values_slice())?,
            context,
            compiled,
            kernels,
            pool,
            policy: Policy::Plain,
            bindings,
            footprint,
            _staging: staging,
            unchecked: Vec::new(),
            passed_as: BTreeMap::new(),
            affected: BTreeMap::new(),
            loops: BTreeMap::new(),
            notes: Vec::new(),
            repeatable: None,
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
        let buffers = self.compiled.schedule.program.buffers.iter();
        let own = buffers.filter(|(_, buffer)| !buffer.storage.is_internal()).filter_map(|(id, buffer)| {
            let address = self.bindings.address(id);
            Some((address..address + buffer.bytes() as u64, self.uses[id]?))
        });
        let arena = self.arena.ranges().filter(|_| !self.compiled.schedule.slots.is_empty());
        // Code that shares a stream tends to share a library's workspace too.
        let streams = self
            .capture_streams()
            .filter_map(|stream| stream.raw())
            .map(|handle| handle as u64..handle as u64 + 1);
        self.footprint.set_ranges(own.chain(arena.chain(streams).map(|range| (range, true))).collect());
    }

    fn capture_streams(&self) -> impl Iterator<Item = &Arc<dyn Stream>> {
        self.attachments.captures.values().map(|capture| &capture.stream)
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
        self.runners.values_mut().for_each(StageRunner::reconsider);
        if matches!(policy, Policy::Plain | Policy::LocateFaults) {
            Ok(())
        } else {
            self.survey(|run, runner, _, _| runner.measure(run))
        }
    }

    /// Changes a parameter for later runs. `recorded` is the program that was compiled.
    pub fn set_parameter(&mut self, recorded: &Program, parameter: Var, value: Number) {
        self.bindings.set_parameter(parameter, value);
        let types = self.passed_as.entry(parameter).or_insert_with(|| passed_only_as(recorded, parameter));
        if types.as_ref().is_some_and(|types| types.iter().all(|ty| value.to_bits(*ty).is_some())) {
            return;
        }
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
        self.uses[buffer]
            .into_iter()
            .for_each(|writes| self.footprint.add_range(address..address + bytes, writes));
    }

    /// The state of a run on `stream`, and the runners that it drives.
    fn begin<'a, 'o>(&'a mut self, stream: &'a dyn Stream) -> (Run<'a, 'o>, &'a mut StageRunners) {
        self.bindings.indices.clear();
        self.repeatable = None;
        let run = Run {
            compiled: &self.compiled,
            resolver: Resolver {
                context: &self.context,
                program: &self.compiled.schedule.program,
                kernels: &self.kernels,
                attachments: &self.attachments,
                callbacks: &self.callbacks,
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

    /// Calls `visit` on each stage's runner, with its stage and the passes that it runs at a time.
    fn survey(
        &mut self,
        mut visit: impl FnMut(&mut Run<'_, '_>, &mut StageRunner, StageId, u64) -> Result<()>,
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
        self.survey(|run, runner, _, passes| runner.prepare(run, passes, true))
    }

    /// Chooses those graphs, for a report to show, but leaves them to be built when they are first replayed.
    pub fn choose_batches(&mut self) -> Result<()> {
        self.survey(|run, runner, _, passes| runner.prepare(run, passes, false))
    }

    /// Takes over the graphs of `older`, updating those that have the same form and rebuilding the rest.
    pub fn succeed(&mut self, older: &mut Self) -> Result<()> {
        let sizes: PrimaryMap<StageId, Vec<u64>> = self
            .runners
            .values_mut()
            .zip(older.runners.values())
            .map(|(own, old)| own.inherit(old))
            .collect();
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
    pub fn replace_captured_code(&mut self, attachments: &Attachments) -> bool {
        let new_streams =
            attachments.captures.values().map(|capture| Arc::as_ptr(&capture.stream).cast::<()>());
        let is_possible = self.policy == Policy::Plain
            && self.graphs().next().is_none()
            && self.capture_streams().map(|stream| Arc::as_ptr(stream).cast()).eq(new_streams)
            && self.wait().is_ok();
        if is_possible {
            self.attachments.captures.clone_from(&attachments.captures);
        }
        is_possible
    }

    /// Leaves the graphs in the pool, for another executor to update.
    pub fn donate_graphs(&mut self) {
        let graphs: Vec<_> = self.runners.values_mut().flat_map(StageRunner::take_graphs).collect();
        if !graphs.is_empty() {
            self.pool.set_spares(graphs);
        }
    }

    /// Tries out the code of each capture, in the order of the schedule. Nothing runs.
    pub fn inspect_captures(&mut self) -> Result<Vec<TrialCapture>> {
        let mut found = Vec::new();
        self.survey(|run, runner, _, _| {
            found.extend(runner.inspect(run)?.into_iter().map(|(_, inspected)| inspected));
            Ok(())
        })?;
        Ok(found)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // A fault is sticky, so the next call on the device reports it.
        let _ = self.context.ordering.wait_for_runs(&self.footprint);
    }
}
