//! A compiled graph.

mod change;
mod forms;
mod generate;
mod stored;
mod tuning;

use std::collections::HashMap;
use std::ffi::c_void;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use graphlaunch_compiler::{Optimizations, check_ranges};
use graphlaunch_ir::{BufferId, Op, Program, Site, Step, Var};

use graphlaunch_runtime::{Counts, Executor, LoopCounts, Observer, Policy, Pool};

use self::forms::{Fusion, Parts};
use self::generate::LoadedKernels;

use crate::buffer::Allocation;
use crate::closure::check_may_wait;
use crate::resources::Resources;
use crate::{Device, Error, Graph, Mode, Options, Result, Stream};

/// A compiled graph. It keeps alive all that it uses, and dropping it waits for its queued runs.
pub struct Executable {
    // Dropped first, so that the runs have ended before their resources are freed.
    pub(crate) executor: Executor,
    pub(crate) resources: Resources,
    /// The memory that buffers are rebound to, and that which queued runs may still be using.
    bound: HashMap<BufferId, Arc<Allocation>>,
    retired: Vec<Arc<Allocation>>,
    recorded: Program,
    pool: Arc<Pool>,
    pub(crate) device: Device,
    pub(crate) options: Options,
    mode: Mode,
    optimizations: Optimizations,
    policy: Policy,
    pub(crate) generated: LoadedKernels,
    fusion: Fusion,
}

/// What one run did.
#[derive(Clone, Copy, Debug)]
pub struct RunStats(Counts);

impl RunStats {
    /// Graph replays plus plain kernel launches.
    pub fn launches(&self) -> u64 {
        self.0.launches
    }

    /// Kernel executions, apart from captured ones and those that only copy, fill or swap. A run that
    /// is only queued leaves out those that a flag decides.
    pub fn kernels(&self) -> u64 {
        self.0.kernels
    }

    /// The nodes whose arguments had to be changed before a replay.
    pub fn patches(&self) -> u64 {
        self.0.patches
    }
}

/// What one loop did in the last run.
#[derive(Clone, Debug)]
pub struct LoopStats {
    site: String,
    counts: LoopCounts,
}

impl LoopStats {
    /// The file and line of the loop.
    pub fn site(&self) -> &str {
        &self.site
    }

    /// The passes that it made, summed over all the times that it ran.
    pub fn passes(&self) -> u64 {
        self.counts.passes
    }

    /// Whether its flag, or a read-back, ended it each time that it ran.
    pub fn stopped(&self) -> bool {
        self.counts.stopped > 0 && self.counts.exhausted == 0
    }

    /// Whether it has a flag, yet at least once made all its passes: it did not converge.
    pub fn exhausted(&self) -> bool {
        self.counts.exhausted > 0
    }
}

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress(graphlaunch_runtime::Progress);

impl Progress {
    /// The steps that have been handed to the device, which is at most a moment behind.
    pub fn done(&self) -> u64 {
        self.0.done
    }

    /// The steps of the whole run, if that is known.
    pub fn total(&self) -> Option<u64> {
        self.0.total
    }
}

impl Graph {
    /// Compiles with every optimisation. Nothing is launched.
    pub fn compile(&self) -> Result<Executable> {
        self.compile_with(&Options::new())
    }

    /// Compiles as `options` say. Nothing is launched.
    pub fn compile_with(&self, options: &Options) -> Result<Executable> {
        let mut options = options.clone();
        options.lockstep = self.lockstep;
        Executable::new(&self.device, self.finished()?, self.resources.clone(), &options)
    }
}

impl Executable {
    pub(crate) fn new(
        device: &Device,
        recorded: Program,
        resources: Resources,
        options: &Options,
    ) -> Result<Self> {
        let mut executable = Self::plain(device, recorded, resources, options, Arc::default())?;
        executable.use_graphs(options.wait)?;
        Ok(executable)
    }

    /// An executable that launches plainly until [`Self::use_graphs`].
    pub(crate) fn plain(
        device: &Device,
        recorded: Program,
        resources: Resources,
        options: &Options,
        pool: Arc<Pool>,
    ) -> Result<Self> {
        check_may_wait("compile a graph")?;
        let (mode, optimizations, policy) = options.resolve()?;
        // Ranks must not switch forms at different times.
        let fused = options.wait
            || options.lockstep.is_some()
            || !resources.has_formulas
            || !optimizations.fuse && !optimizations.tile;
        let (executor, generated) =
            Parts { device, resources: &resources, options, optimizations, pool: &pool }
                .executor(&recorded, fused)?;
        check_ranges(&recorded, &recorded.initial_values()).map_err(Error::step)?;
        let fusion = if fused { Fusion::Final } else { Fusion::NotStarted };
        let (bound, retired) = Default::default();
        Ok(Self {
            executor,
            resources,
            bound,
            retired,
            recorded,
            pool,
            device: device.clone(),
            options: options.clone(),
            mode,
            optimizations,
            policy,
            generated,
            fusion,
        })
    }

    /// Starts to use graphs as the options say: built now, or later, once they would repay their cost.
    pub(crate) fn use_graphs(&mut self, now: bool) -> Result<()> {
        self.start_fusing();
        self.executor
            .set_policy(self.policy)
            .and_then(|()| match (now, self.options.unbuilt) {
                (false, _) => Ok(()),
                (true, false) => self.executor.prepare(),
                (true, true) => self.executor.choose_batches(),
            })
            .map_err(Error::run)
    }

    /// Runs the graph and waits for it.
    pub fn run(&mut self) -> Result<RunStats> {
        self.run_to_end(None, None)
    }

    /// Runs the graph and waits for it, calling `observer` between batches, many times a second.
    ///
    /// If the observer returns `Break`, the run ends with
    /// [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted), and the buffers hold the state at the step
    /// that the error names. The observer must not read them: swapped ones are not in place while the run goes
    /// on.
    pub fn run_with(&mut self, mut observer: impl FnMut(Progress) -> ControlFlow<()>) -> Result<RunStats> {
        self.run_to_end(None, Some(&mut |progress| observer(Progress(progress))))
    }

    /// As [`Self::run_with`], but behind the work on `stream`.
    pub(crate) fn run_on(
        &mut self,
        stream: &Stream,
        mut observer: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<RunStats> {
        self.device.check_owns(stream.device(), "the stream")?;
        if stream.is_captured_by_owner() {
            return Err(Error::input("the stream is being captured; use `add_to_capture`"));
        }
        self.run_to_end(Some(stream), Some(&mut |progress| observer(Progress(progress))))
    }

    fn run_to_end(&mut self, stream: Option<&Stream>, observer: Option<Observer<'_>>) -> Result<RunStats> {
        check_may_wait("run a graph")?;
        let queued = self.enqueue_switching(stream, observer);
        let finished = if self.retired.is_empty() {
            self.executor.wait().map_err(Error::run)
        } else {
            self.release_retired()
        };
        queued.and_then(|counts| {
            finished.and_then(|()| self.executor.complete(counts).map(RunStats).map_err(Error::run))
        })
    }

    /// Queues a run on `stream`, and returns without waiting for it.
    ///
    /// It follows the runs on other streams that touch the same buffers, and the host's reads and
    /// writes of those buffers wait for it. A graph with a break, a read-back, or a flag that the host
    /// tests returns only after the last of those.
    #[track_caller]
    pub fn enqueue(&mut self, stream: &Stream) -> Result<RunStats> {
        let mut usable = self
            .device
            .check_owns(stream.device(), "the stream")
            .and_then(|()| check_may_wait("queue a graph's run"));
        if usable.is_ok() && stream.is_captured_by_owner() {
            usable = Err(Error::input("the stream is being captured; use `add_to_capture`"));
        }
        if let Err(error) = usable {
            return Err(error.at(&Site::caller()));
        }
        self.switch_if_ready()?;
        self.executor.enqueue(stream.inner(), None).map(RunStats).map_err(Error::run)
    }

    /// Adds one run, with every pass written out, to the capture that someone else has open on `stream`.
    /// The nodes keep the parameters and buffers that are set now.
    ///
    /// # Safety
    /// This executable must outlive every run of the captured graph, without being updated, rebound or
    /// held by a [`Cache`](crate::Cache), each of which can free memory. The caller must order those runs
    /// against this crate's own runs and the host's accesses.
    #[track_caller]
    pub unsafe fn add_to_capture(&mut self, stream: &Stream) -> Result<()> {
        let site = Site::caller();
        self.device.check_owns(stream.device(), "the stream").map_err(|error| error.at(&site))?;
        if !stream.inner().is_capturing() {
            return Err(Error::input(format!("{site}: the stream is not being captured; use `enqueue`")));
        }
        self.stay_unfused(
            "it was added to a capture before the fused kernels were ready; compile with `Options::wait`",
        );
        self.executor.append(&**stream.inner()).map_err(|error| Error::run(error).at(&site))
    }

    /// The `CUgraph` and the `CUgraphExec` of each CUDA graph built so far; the simulator has none.
    ///
    /// They still belong to this executable, and are valid until it is next run, changed or dropped. Patches
    /// change only the `CUgraphExec` of each pair.
    pub fn raw_graphs(&self) -> Vec<(*mut c_void, *mut c_void)> {
        self.executor.graphs().flatten().map(|(graph, executable)| (graph as _, executable as _)).collect()
    }

    /// The bytes of device memory that its temporaries take.
    pub fn footprint(&self) -> usize {
        self.executor.compiled().schedule.slots.values().sum()
    }

    /// The mode that it runs in, which the environment may have forced to `plain`.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The loops in recorded order, with what each did in the last run. If the device counted, this
    /// waits for that run.
    pub fn loops(&self) -> Result<Vec<LoopStats>> {
        fn gather<'a>(program: &'a Program, steps: &'a [Step], found: &mut Vec<(Var, &'a Site)>) {
            for step in steps {
                if let Op::Repeat(repeat) = &step.op {
                    found.push((repeat.index, &step.site));
                }
                step.op.blocks().iter().for_each(|block| gather(program, &program[*block], found));
            }
        }
        let (mut found, mut seen) = (Vec::new(), std::collections::BTreeSet::new());
        gather(&self.recorded, &self.recorded.main, &mut found);
        found.retain(|(index, _)| seen.insert(*index));
        let counts = self.executor.loops().map_err(Error::run)?;
        Ok(found
            .into_iter()
            .map(|(index, site)| LoopStats {
                site: site.to_string(),
                counts: counts.get(&index).copied().unwrap_or_default(),
            })
            .collect())
    }

    /// The cost model's time for the next run, building its graphs included, if a step takes
    /// `step_time` on average inside a graph. There is none for a graph with flags, breaks or long nested loops.
    pub fn predict(&self, step_time: Duration) -> Option<Duration> {
        self.executor.predict(step_time)
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.executor.compiled().schedule, f)
    }
}
