//! Orders queued runs against runs on other streams, and against the host.
//!
//! Recording an event after each run would cost as much as the replay itself. Instead each run leaves
//! a note, and only whoever conflicts with it pays for the synchronisation.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use graphlaunch_ir::{Op, Schedule, Storage};

use crate::backend::{Backend, BackendError, Failure, Result, Stream};
use crate::lock;

/// The memory that a schedule may touch, and the steps that could fault.
pub(crate) struct Footprint {
    /// Whole buffers, each with whether it may be written.
    ranges: Vec<(Range<u64>, bool)>,
    unknown: bool,
    suspects: Vec<String>,
}

impl Footprint {
    pub fn of(schedule: &Schedule) -> Self {
        const MOST_SUSPECTS: usize = 9;
        let program = &schedule.program;
        let mut uses = vec![None; program.buffers.len()];
        let (mut unknown, mut seen, mut suspects) = (false, BTreeSet::new(), Vec::new());
        for stage in &schedule.stages {
            stage.renaming.displaced().for_each(|(buffer, _)| uses[buffer.index()] = Some(true));
            for step in &stage.steps {
                step.op.each_slice(|slice, access| {
                    *uses[slice.buffer.index()].get_or_insert(false) |= access.writes
                });
                unknown |= step.op.unknown_effects().is_some();
                if let Op::Launch(launch) = &step.op
                    && let graphlaunch_ir::Callee::Kernel(kernel) = launch.callee
                    && suspects.len() < MOST_SUSPECTS
                    && seen.insert((kernel, step.site.line))
                {
                    suspects.push(format!("{}: {}", step.site, program.title(&step.op)));
                }
            }
        }
        if suspects.len() == MOST_SUSPECTS {
            suspects[MOST_SUSPECTS - 1] = "...".into();
        }
        let used =
            program.buffers.iter().zip(uses).filter(|(buffer, _)| buffer.storage != Storage::Temporary);
        Self {
            ranges: used.filter_map(|(buffer, writes)| Some((buffer.range(), writes?))).collect(),
            unknown,
            suspects,
        }
    }

    fn conflicts(&self, range: &Range<u64>, writes: bool) -> bool {
        self.unknown
            || self.ranges.iter().any(|(own, own_writes)| {
                (writes || *own_writes) && own.start < range.end && range.start < own.end
            })
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.unknown
            || other.unknown
            || other.ranges.iter().any(|(range, writes)| self.conflicts(range, *writes))
    }

    /// A GPU reports a fault late and names no kernel, so name those that it can have been.
    pub fn blame(&self, mut error: BackendError) -> BackendError {
        match &self.suspects[..] {
            _ if error.kind != Failure::Fault || error.task.is_some() => {}
            [] => {}
            [only] => error.task = Some(only.as_str().into()),
            several => {
                error.message += &format!(
                    "\nIt was one of these steps; set GRAPHLAUNCH_LOCATE_FAULTS=1 and run again to learn which:\n  {}",
                    several.join("\n  ")
                );
            }
        }
        error
    }
}

#[derive(Clone)]
struct Queued {
    footprint: Arc<Footprint>,
    stream: Arc<dyn Stream>,
    /// Tells a note that was waited for from one that was renewed during the wait.
    ticket: u64,
}

/// The runs that may not have finished.
#[derive(Default)]
pub(crate) struct Ordering {
    queued: Mutex<(Vec<Queued>, u64)>,
}

impl Ordering {
    /// Makes `stream` wait for the runs on other streams that conflict with `footprint`.
    pub fn before_run(
        &self,
        backend: &dyn Backend,
        footprint: &Footprint,
        stream: &Arc<dyn Stream>,
    ) -> Result<()> {
        for other in &lock(&self.queued).0 {
            if !Arc::ptr_eq(&other.stream, stream) && other.footprint.conflicts_with(footprint) {
                let event = backend.event()?;
                other.stream.record(&*event)?;
                stream.wait(&*event)?;
            }
        }
        Ok(())
    }

    /// Notes a run. It follows the earlier runs of its schedule, so its note replaces theirs.
    pub fn after_run(&self, footprint: &Arc<Footprint>, stream: &Arc<dyn Stream>) {
        let (queued, ticket) = &mut *lock(&self.queued);
        *ticket += 1;
        match queued.iter_mut().find(|run| Arc::ptr_eq(&run.footprint, footprint)) {
            Some(run) if Arc::ptr_eq(&run.stream, stream) => run.ticket = *ticket,
            Some(run) => (run.stream, run.ticket) = (stream.clone(), *ticket),
            None => {
                queued.push(Queued { footprint: footprint.clone(), stream: stream.clone(), ticket: *ticket })
            }
        }
    }

    pub fn wait_for_memory(&self, range: &Range<u64>, writes: bool) -> Result<()> {
        let (mut runs, now): (Vec<Queued>, u64) = {
            let (queued, now) = &*lock(&self.queued);
            (queued.iter().filter(|run| run.footprint.conflicts(range, writes)).cloned().collect(), *now)
        };
        runs.dedup_by(|run, other| Arc::ptr_eq(&run.stream, &other.stream));
        runs.iter().try_for_each(|run| self.finish(&run.stream, now, Some(&run.footprint)))
    }

    pub fn wait_for_runs(&self, footprint: &Arc<Footprint>) -> Result<()> {
        let (run, now) = {
            let (queued, now) = &*lock(&self.queued);
            (queued.iter().find(|run| Arc::ptr_eq(&run.footprint, footprint)).cloned(), *now)
        };
        run.map_or(Ok(()), |run| self.finish(&run.stream, now, Some(footprint)))
    }

    pub fn wait_for_stream(&self, stream: &Arc<dyn Stream>) -> Result<()> {
        let now = lock(&self.queued).1;
        self.finish(stream, now, None)
    }

    /// Waits for `stream` without the lock, then drops its notes up to ticket `now`.
    fn finish(&self, stream: &Arc<dyn Stream>, now: u64, suspect: Option<&Arc<Footprint>>) -> Result<()> {
        let result = stream.synchronize();
        let queued = &mut lock(&self.queued).0;
        let is_done = |run: &Queued| Arc::ptr_eq(&run.stream, stream) && run.ticket <= now;
        let suspect = suspect.or(queued.iter().rfind(|run| is_done(run)).map(|run| &run.footprint));
        let result = result.map_err(|error| match suspect {
            Some(footprint) => footprint.blame(error),
            None => error,
        });
        queued.retain(|run| !is_done(run));
        result
    }
}
