//! A compiled graph.

use std::ops::ControlFlow;
use std::time::Duration;

use graphlaunch_compiler::{check_ranges, compile};
use graphlaunch_ir::{Number, Op, Program, Site, Step, Var};
use graphlaunch_runtime::{Counts, Executor, Observer};

use crate::names::suggest;
use crate::resources::Resources;
use crate::{Device, Error, Mode, Options, Report, Result, Stream, Value};

/// A compiled graph. It keeps alive all that it uses, and dropping it waits for its queued runs.
pub struct Executable {
    // Dropped first, so that the runs have ended before the resources go.
    pub(crate) executor: Executor,
    pub(crate) resources: Resources,
    recorded: Program,
    device: Device,
    mode: Mode,
}

/// What one run did.
#[derive(Clone, Copy, Debug)]
pub struct RunStats(Counts);

impl RunStats {
    /// Graph replays plus plain kernel launches.
    pub fn launches(&self) -> u64 {
        self.0.launches
    }

    /// Kernel executions, apart from those that only copy, fill or swap.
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
    passes: u64,
}

impl LoopStats {
    /// The file and line of the loop.
    pub fn site(&self) -> &str {
        &self.site
    }

    /// The passes that it made, summed over all the times that it ran.
    pub fn passes(&self) -> u64 {
        self.passes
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

impl Executable {
    pub(crate) fn new(
        device: &Device,
        recorded: Program,
        resources: Resources,
        options: &Options,
    ) -> Result<Self> {
        let (mode, passes, policy) = options.resolve()?;
        let compiled = compile(recorded.clone(), passes, device.profile()).map_err(Error::step)?;
        check_ranges(&recorded, &recorded.initial_values()).map_err(Error::step)?;
        let kernels = resources.kernels.iter().map(|kernel| kernel.loaded.clone()).collect();
        // SAFETY: `resources` holds the buffers and outlives the executor, and whoever recorded each
        // launch vouched for it.
        let executor = unsafe { Executor::new(device.context.clone(), compiled, kernels, policy) }
            .map_err(Error::run)?;
        let mut executable = Self { executor, resources, recorded, device: device.clone(), mode };
        if options.wait {
            executable.executor.prepare().map_err(Error::run)?;
        }
        Ok(executable)
    }

    /// Runs the graph and waits for it.
    pub fn run(&mut self) -> Result<RunStats> {
        self.run_to_end(None)
    }

    /// Runs the graph and waits for it, calling `observer` between batches, many times a second.
    ///
    /// If that breaks, the run ends with [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted),
    /// and the buffers hold the state at the step that the error names. The observer must not read
    /// them: swapped ones are not in place while the run goes on.
    pub fn run_with(&mut self, mut observer: impl FnMut(Progress) -> ControlFlow<()>) -> Result<RunStats> {
        self.run_to_end(Some(&mut |progress| observer(Progress(progress))))
    }

    fn run_to_end(&mut self, observer: Option<Observer<'_>>) -> Result<RunStats> {
        let context = &self.device.context;
        let queued = self.executor.enqueue(context.stream(), observer).map_err(Error::run);
        let finished = self.executor.wait().map_err(Error::run);
        queued.and_then(|counts| finished.map(|()| RunStats(counts)))
    }

    /// Queues a run on `stream`, and returns without waiting for it.
    ///
    /// It follows the runs on other streams that touch the same buffers, and the host's reads and
    /// writes of those buffers wait for it.
    #[track_caller]
    pub fn enqueue(&mut self, stream: &Stream) -> Result<RunStats> {
        if let Err(error) = self.device.check_owns(&stream.device, "the stream") {
            return Err(error.at(&Site::caller()));
        }
        self.executor.enqueue(&stream.inner, None).map(RunStats).map_err(Error::run)
    }

    /// Changes a [parameter](crate::Graph::parameter) for later runs. Only the nodes that use it are patched.
    #[track_caller]
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        let caller = std::panic::Location::caller();
        let refuse = |cause: String| Error::input(format!("{}:{}: {cause}", caller.file(), caller.line()));
        let given = value
            .into()
            .0
            .constant()
            .ok_or_else(|| refuse(format!("`{name}` must be set to a plain number")))?;
        let parameters = &self.recorded.parameters;
        let named = || parameters.iter().filter(|parameter| &*parameter.name == name);
        if named().next().is_none() {
            return Err(refuse(format!(
                "the graph has no parameter `{name}`; {}",
                suggest(name, parameters.iter().map(|known| &*known.name))
            )));
        }
        if given.as_whole().is_none() && named().any(|parameter| matches!(parameter.value, Number::Int(_))) {
            return Err(refuse(format!(
                "`{name}` is an integer, so it cannot be {given}; give it a real number to start with"
            )));
        }
        for parameter in named() {
            let value = match (parameter.value, given.as_whole()) {
                (Number::Int(_), Some(whole)) => Number::Int(whole),
                _ => Number::Real(given.as_real()),
            };
            self.executor.set_parameter(&self.recorded, parameter.var, value);
        }
        Ok(())
    }

    /// The mode that it runs in, which the environment may have forced to `plain`.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// What each optimisation did, or why it did nothing, and the batches of the last run.
    pub fn report(&self) -> Report {
        Report::of(self)
    }

    /// The loops in recorded order, with the passes that each made in the last run.
    pub fn loops(&self) -> Vec<LoopStats> {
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
        found
            .into_iter()
            .map(|(index, site)| LoopStats {
                site: site.to_string(),
                passes: self.executor.passes_made(index),
            })
            .collect()
    }

    /// The cost model's time for the next run, building its graphs included, if a step takes
    /// `step_time` on average inside a graph. There is none for a graph with long nested loops.
    pub fn predict(&self, step_time: Duration) -> Option<Duration> {
        self.executor.predict(step_time)
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.executor.compiled().schedule, f)
    }
}
