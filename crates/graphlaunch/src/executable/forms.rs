//! An executable's forms. One with formulas starts with a kernel for each, while a thread compiles the
//! fused kernels; the caller's thread switches to those between calls, or between a long loop's batches.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use graphlaunch_compiler::{Optimizations, compile};
use graphlaunch_ir::{KernelId, Note, Number, PrimaryMap, Program, Var};
use graphlaunch_model::LaunchCosts;
use graphlaunch_runtime::{Counts, Executor, Observer, Pool, Progress, RunError, Setup};

use super::generate::{self, Built, LoadedKernels, Request};
use super::{Executable, tuning};
use crate::resources::Resources;
use crate::{Device, Error, Options, Result, Stream};

/// A run of fewer steps ends before any compiler could, so it is not watched for the chance to switch.
const LONG_RUN: u64 = 20_000;

/// Whether the fused form is there yet.
#[derive(Default)]
pub(super) enum Fusion {
    /// It is in use, or there is none.
    #[default]
    Final,
    NotStarted,
    Compiling(Background),
}

pub(super) struct Background {
    thread: Option<JoinHandle<Result<Built>>>,
    /// Set when the thread is done, to the loops in which a run can switch.
    resumable: Arc<OnceLock<Vec<Var>>>,
    /// The process that has the thread. The child of a fork inherits the handle, but not the thread.
    process: u32,
}

impl Background {
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Drop for Background {
    /// Wait for the thread: a process that exits while the compiler runs can crash. Its result also fills the
    /// disk cache.
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if self.is_inherited() => std::mem::forget(thread),
            thread => drop(thread.map(JoinHandle::join)),
        }
    }
}

/// What it takes to make an executor of a program.
pub(super) struct Parts<'a> {
    pub device: &'a Device,
    pub resources: &'a Resources,
    pub options: &'a Options,
    pub optimizations: Optimizations,
    pub pool: &'a Arc<Pool>,
}

impl Parts<'_> {
    pub fn request(&self, fused: bool) -> Request {
        let optimizations = Optimizations {
            fuse: fused && self.optimizations.fuse,
            tile: fused && self.optimizations.tile,
            ..self.optimizations
        };
        let may_tune = self.options.lockstep.is_none();
        Request { optimizations, may_tune, may_time: !self.options.untimed, always_tune: self.options.wait }
    }

    /// An executor of `recorded`, fused or not, that launches plainly so far.
    pub fn executor(&self, recorded: &Program, fused: bool) -> Result<(Executor, LoadedKernels)> {
        if !self.resources.has_formulas {
            return self.executor_of(recorded.clone(), LoadedKernels::default());
        }
        let (program, loaded) =
            generate::build(self.device, recorded.clone(), self.resources, self.request(fused))?
                .load(self.device)?;
        self.executor_of(program, loaded)
    }

    fn executor_of(
        &self,
        mut program: Program,
        mut loaded: LoadedKernels,
    ) -> Result<(Executor, LoadedKernels)> {
        let kernels: PrimaryMap<KernelId, _> = self
            .resources
            .kernels
            .values()
            .chain(&loaded.kernels)
            .map(|kernel| kernel.loaded.clone())
            .collect();
        for tiled in &loaded.tiled {
            let timed = (tiled.candidates.len() > 1).then(|| {
                tuning::quickest(self.device, &program, &kernels, self.optimizations, &tiled.candidates)
            });
            let (choice, how) = match timed {
                None => (0, String::new()),
                Some(Ok(choice)) => {
                    (choice, format!(", the quickest of {} that were timed", tiled.candidates.len()))
                }
                Some(Err(error)) => (0, format!(", by the model alone, since timing failed ({error})")),
            };
            program.blocks[tiled.block] = tiled.candidates[choice].steps.as_slice().into();
            loaded.notes.push(Note {
                topic: "tile",
                text: format!(
                    "the loop at {}: {}{how}",
                    tiled.site, tiled.candidates[choice].lowered.summary
                ),
            });
        }
        loaded.notes.iter().for_each(|note| graphlaunch_log::debug!("{}: {}", note.topic, note.text));
        // All ranks must make the same schedule, whatever costs each has measured.
        let costs =
            if self.options.lockstep.is_some() { &LaunchCosts::H100 } else { self.device.context.costs() };
        let compiled =
            compile(program, self.optimizations, self.device.profile(), costs).map_err(Error::step)?;
        let setup = Setup {
            compiled,
            kernels,
            attachments: self.resources.attachments.clone(),
            pool: self.pool.clone(),
        };
        // SAFETY: the executable holds the buffers beside the executor, and whoever recorded each step
        // vouched for it.
        Ok((unsafe { Executor::new(self.device.context.clone(), setup) }.map_err(Error::run)?, loaded))
    }
}

impl Executable {
    fn parts(&self) -> Parts<'_> {
        Parts {
            device: &self.device,
            resources: &self.resources,
            options: &self.options,
            optimizations: self.optimizations,
            pool: &self.pool,
        }
    }

    /// The CUDA C of the generated kernels that are in use.
    pub(crate) fn generated_source(&self) -> String {
        self.generated.source.to_string()
    }

    /// What fusing and tiling did, or why they did nothing.
    pub(crate) fn fusion_notes(&self) -> Vec<Note> {
        let mut notes = self.generated.notes.clone();
        for (topic, is_on, nothing) in [
            ("fuse", self.optimizations.fuse, "no two formulas are neighbours"),
            ("tile", self.optimizations.tile, "no loop has a formula"),
        ] {
            let text = match self.fusion {
                _ if !self.resources.has_formulas => {
                    "there is no map, stencil or reduce; your own kernels are never changed"
                }
                _ if !is_on => "disabled",
                Fusion::Final => nothing,
                _ => "not yet: the kernels are being compiled, and each formula has its own until then",
            };
            if notes.iter().all(|note| note.topic != topic) {
                notes.push(Note { topic, text: text.into() });
            }
        }
        notes
    }

    pub(super) fn start_fusing(&mut self) {
        if !matches!(self.fusion, Fusion::NotStarted) {
            return;
        }
        let (device, program, resources, request) =
            (self.device.clone(), self.recorded.clone(), self.resources.clone(), self.parts().request(true));
        let resumable = Arc::new(OnceLock::new());
        let done = resumable.clone();
        let thread = std::thread::Builder::new().name("graphlaunch-compiler".into()).spawn(move || {
            let built =
                graphlaunch_nvrtc::delaying_forks(|| generate::build(&device, program, &resources, request));
            let tiled = built.iter().flat_map(|built| &built.generated.tiled);
            done.get_or_init(|| {
                tiled.filter(|tiled| tiled.resume.is_some()).map(|tiled| tiled.index).collect()
            });
            built
        });
        match thread {
            Ok(thread) => {
                self.fusion = Fusion::Compiling(Background {
                    thread: Some(thread),
                    resumable,
                    process: std::process::id(),
                })
            }
            Err(error) => self.stay_unfused(error),
        }
    }

    pub(super) fn stay_unfused(&mut self, why: impl std::fmt::Display) {
        if !matches!(std::mem::take(&mut self.fusion), Fusion::Final) {
            graphlaunch_log::debug!("fuse: each formula keeps its own kernel: {why}");
            self.generated.notes.extend(
                ["fuse", "tile"]
                    .map(|topic| Note { topic, text: format!("each formula keeps its own kernel: {why}") }),
            );
        }
    }

    /// Switches to the fused form if it has been compiled, and gives the executor that was in use.
    pub(super) fn switch_if_ready(&mut self) -> Result<Option<Box<Executor>>> {
        let Fusion::Compiling(background) = &mut self.fusion else { return Ok(None) };
        if background.is_inherited() {
            self.fusion = Fusion::NotStarted;
            self.start_fusing();
            return Ok(None);
        }
        let Some(thread) = background.thread.take_if(|_| background.resumable.get().is_some()) else {
            return Ok(None);
        };
        self.release_retired()?;
        let built = thread.join().unwrap_or_else(|_| Err(Error::input("the generator panicked")));
        let fused = built.and_then(|built| built.load(&self.device)).and_then(|(mut program, loaded)| {
            // Buffers may have been rebound, and parameters set, since the thread began.
            program
                .buffers
                .values_mut()
                .zip(self.recorded.buffers.values())
                .for_each(|(buffer, now)| buffer.address = now.address);
            let values = self.executor.parameters();
            program.parameters.iter_mut().for_each(|parameter| {
                parameter.value = values.get(&parameter.var).copied().unwrap_or(parameter.value)
            });
            graphlaunch_compiler::check_ranges(&self.recorded, values).map_err(Error::step)?;
            let (mut executor, loaded) = self.parts().executor_of(program, loaded)?;
            executor.set_policy(self.policy).map_err(Error::run).map(|()| (executor, loaded))
        });
        match fused {
            Ok((executor, loaded)) => {
                graphlaunch_log::debug!("fuse: switched to the fused kernels");
                (self.fusion, self.generated) = (Fusion::Final, loaded);
                Ok(Some(Box::new(std::mem::replace(&mut self.executor, executor))))
            }
            Err(error) => {
                self.stay_unfused(error);
                Ok(None)
            }
        }
    }

    /// Queues a blocking run, switching to the fused form in the middle of it if that becomes ready.
    pub(super) fn enqueue_switching(
        &mut self,
        stream: Option<&Stream>,
        mut observer: Option<Observer<'_>>,
    ) -> Result<Counts> {
        self.switch_if_ready()?;
        let stream = stream.map_or_else(|| self.executor.own_stream(), |stream| stream.inner().clone());
        let resumable = match &self.fusion {
            Fusion::Compiling(background)
                if self
                    .executor
                    .steps()
                    .is_some_and(|steps| steps >= LONG_RUN || self.device.is_simulator()) =>
            {
                background.resumable.clone()
            }
            _ => return self.executor.enqueue(&stream, observer).map_err(Error::run),
        };
        let mut paused = None;
        let mut watch = |progress: Progress| {
            observer.iter_mut().try_for_each(|observer| observer(progress))?;
            paused = progress
                .at
                .filter(|(index, _)| resumable.get().is_some_and(|loops| loops.contains(index)))
                .map(|at| (at, progress));
            if paused.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let first = self.executor.enqueue(&stream, Some(&mut watch));
        let (Err(RunError::Interrupted(_)), Some(((index, pass), before))) = (&first, paused) else {
            return first.map_err(Error::run);
        };

        let old = self.switch_if_ready()?;
        let resume =
            self.generated.tiled.iter().find(|tiled| tiled.index == index).and_then(|tiled| tiled.resume);
        // The fused form counts its own steps, so only what was done before it is known.
        let mut watch =
            observer.map(|observer| move |progress: Progress| observer(progress.after(before.done)));
        let observer = watch.as_mut().map(|watch| watch as Observer<'_>);
        let rest = match old.zip(resume) {
            Some((old, resume)) => {
                self.executor.set_parameter(&self.recorded, resume, Number::Int(pass.into()));
                let rest = self.executor.resume(&stream, observer, index, 0, Some(&old));
                self.executor.set_parameter(&self.recorded, resume, Number::Int(0));
                rest
            }
            None => self.executor.resume(&stream, observer, index, pass, None),
        };
        rest.map(|counts| counts + before.counts).map_err(Error::run)
    }
}
