//! Orders queued runs against runs on other streams, and against the host.
//!
//! Recording an event after each run would cost as much as the replay itself. Instead each run is
//! entered in a list, and only whoever conflicts with an entry pays for the synchronisation.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use graphlaunch_ir::{BufferId, Callee, Op, Schedule, SecondaryMap, Site, Stage};

use crate::backend::{Backend, BackendError, Failure, Result, Stream};
use crate::lock;

/// The memory that a schedule may touch, and the failures and possible faults of its runs.
pub(crate) struct Footprint {
    /// Whole buffers, each with whether it may be written.
    ranges: Mutex<Vec<(Range<u64>, bool)>>,
    unknown: bool,
    /// The first few steps that could fault, each with its title.
    suspects: Vec<(Site, Arc<str>)>,
    failure: Mutex<Option<CallbackFailure>>,
}

struct CallbackFailure {
    error: BackendError,
    is_reported: bool,
}

/// For each buffer that a schedule uses, whether it may write it.
pub(crate) fn uses(schedule: &Schedule) -> SecondaryMap<BufferId, Option<bool>> {
    let mut uses = SecondaryMap::<BufferId, Option<bool>>::with_capacity(schedule.program.buffers.len());
    let swapped = schedule.stages.values().flat_map(|stage| stage.renaming.displaced());
    swapped.for_each(|(buffer, _)| uses[buffer] = Some(true));
    for stage in schedule.stages.values() {
        stage.steps.iter().for_each(|step| {
            step.op.each_slice(|slice, access| *uses[slice.buffer].get_or_insert(false) |= access.writes)
        });
    }
    // The rest are flags and the operands of breaks, which the host reads or writes.
    let is_seen_by_host =
        |op: &Op| op.is_foreign() || matches!(op, Op::Formula(_) | Op::Switch(_) | Op::Repeat(_));
    for step in schedule.program.all_steps().filter(|step| is_seen_by_host(&step.op)) {
        step.op.each_slice(|slice, access| *uses[slice.buffer].get_or_insert(false) |= access.writes);
    }
    uses
}

const MOST_SUSPECTS: usize = 9;

impl Footprint {
    pub fn of(schedule: &Schedule) -> Self {
        let (mut unknown, mut suspects) = (false, Vec::new());
        for step in schedule.stages.values().flat_map(Stage::all_steps) {
            unknown |= step.op.unknown_effects().is_some();
            let title = match &step.op {
                _ if suspects.len() == MOST_SUSPECTS => continue,
                Op::Launch(launch) if !matches!(launch.callee, Callee::Builtin(..)) => {
                    schedule.program.title(&step.op)
                }
                Op::Capture(..) | Op::Subgraph(_) => schedule.program.title(&step.op),
                _ => continue,
            };
            let suspect = (step.site.clone(), title.into());
            suspects.extend((!suspects.contains(&suspect)).then_some(suspect));
        }
        Self { ranges: Mutex::default(), unknown, suspects, failure: Mutex::default() }
    }

    pub fn set_ranges(&self, ranges: Vec<(Range<u64>, bool)>) {
        *lock(&self.ranges) = ranges;
    }

    /// Adds to the ranges. Those of runs that are still queued must stay.
    pub fn add_range(&self, range: Range<u64>, writes: bool) {
        let mut ranges = lock(&self.ranges);
        if !ranges.contains(&(range.clone(), writes)) {
            ranges.push((range, writes));
        }
    }

    fn conflicts(&self, range: &Range<u64>, writes: bool) -> bool {
        self.unknown
            || lock(&self.ranges).iter().any(|(own, own_writes)| {
                (writes || *own_writes) && own.start < range.end && range.start < own.end
            })
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        if std::ptr::eq(self, other) || self.unknown || other.unknown {
            return true;
        }
        // A copy, so that two threads never hold two of these locks in opposite orders.
        let ranges = lock(&other.ranges).clone();
        ranges.iter().any(|(range, writes)| self.conflicts(range, *writes))
    }

    /// Keeps the error of a callback.
    pub fn fail(&self, error: BackendError) {
        *lock(&self.failure) = Some(CallbackFailure { error, is_reported: false });
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.failure).is_some()
    }

    /// Forgets the error of a callback, and gives it with whether it has been reported already.
    pub fn take_failure(&self) -> Option<(BackendError, bool)> {
        lock(&self.failure).take().map(|failure| (failure.error, failure.is_reported))
    }

    /// The error of a callback, unless it has been reported already.
    fn report_failure(&self) -> Option<BackendError> {
        let mut failure = lock(&self.failure);
        let CallbackFailure { error, is_reported } = failure.as_mut()?;
        (!std::mem::replace(is_reported, true)).then(|| error.clone())
    }

    /// A GPU reports a fault late and names no kernel, so list the steps that could have caused it.
    pub fn blame(&self, mut error: BackendError) -> BackendError {
        let mut steps: Vec<String> =
            self.suspects.iter().map(|(site, title)| format!("{site}: {title}")).collect();
        steps.iter_mut().skip(MOST_SUSPECTS - 1).for_each(|more| *more = "...".into());
        match &steps[..] {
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
    /// A serial number, which shows whether an entry was renewed while a thread waited for it.
    ticket: u64,
}

/// The runs that may not have finished. One lock guards it all, since each atomic instruction next to a launch
/// waits for the driver's writes to reach the device.
#[derive(Default)]
pub(crate) struct Ordering {
    state: Mutex<State>,
    turn_ended: Condvar,
}

#[derive(Default)]
struct State {
    queued: Vec<Queued>,
    last_ticket: u64,
    /// The runs that threads are in the middle of queueing. Their swapped buffers are out of place, and no
    /// event can be recorded for them yet, so a conflicting thread must wait its turn.
    queueing: Vec<(Arc<Footprint>, usize)>,
    waiting: usize,
}

impl State {
    /// Registers a run. It follows the earlier runs of its schedule, so its entry replaces theirs.
    fn enter(&mut self, footprint: &Arc<Footprint>, stream: &Arc<dyn Stream>) {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        match self.queued.iter_mut().find(|run| Arc::ptr_eq(&run.footprint, footprint)) {
            Some(run) if Arc::ptr_eq(&run.stream, stream) => run.ticket = ticket,
            Some(run) => (run.stream, run.ticket) = (stream.clone(), ticket),
            None => self.queued.push(Queued { footprint: footprint.clone(), stream: stream.clone(), ticket }),
        }
    }
}

/// A thread's turn to queue a run or to touch memory from the host. The run is registered when the turn ends.
pub(crate) struct Turn<'a> {
    ordering: &'a Ordering,
    footprint: &'a Arc<Footprint>,
    stream: Option<&'a Arc<dyn Stream>>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.ordering.state);
        self.stream.into_iter().for_each(|stream| state.enter(self.footprint, stream));
        state.queueing.retain(|(footprint, _)| !Arc::ptr_eq(footprint, self.footprint));
        if state.waiting > 0 {
            self.ordering.turn_ended.notify_all();
        }
    }
}

/// A number that no other live thread has.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark) as usize)
}

/// Waiting for a stream, or recording an event on it, would invalidate a stream capture that its owner has
/// begun since.
fn check_not_captured(stream: &dyn Stream) -> Result<()> {
    let cause = "a run that was queued on a stream is in the way, and that stream is being captured now; synchronise it before the capture begins";
    if stream.is_capturing() { Err(BackendError::new(Failure::Foreign, cause)) } else { Ok(()) }
}

impl Ordering {
    /// Waits until no other thread is queueing a run that conflicts with `footprint`.
    fn wait_for_turn(&self, footprint: &Footprint) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        let is_in_the_way = |(other, thread): &(Arc<Footprint>, usize)| {
            *thread != this_thread() && other.conflicts_with(footprint)
        };
        while state.queueing.iter().any(is_in_the_way) {
            state.waiting += 1;
            state = self.turn_ended.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.waiting -= 1;
        }
        state
    }

    /// Takes the turn to queue a run on `stream`, and makes that wait for the conflicting runs on others.
    pub fn begin_run<'a>(
        &'a self,
        backend: &dyn Backend,
        footprint: &'a Arc<Footprint>,
        stream: &'a Arc<dyn Stream>,
    ) -> Result<Turn<'a>> {
        let mut state = self.wait_for_turn(footprint);
        for other in &state.queued {
            if !Arc::ptr_eq(&other.stream, stream) && other.footprint.conflicts_with(footprint) {
                check_not_captured(&*other.stream)?;
                let event = backend.event()?;
                other.stream.record(&*event)?;
                stream.wait(&*event)?;
            }
        }
        state.queueing.push((footprint.clone(), this_thread()));
        Ok(Turn { ordering: self, footprint, stream: Some(stream) })
    }

    /// Calls `access` once the runs that conflict with it have ended, and before any other is queued.
    pub fn with_memory<T>(&self, range: &Range<u64>, writes: bool, access: impl FnOnce() -> T) -> Result<T> {
        let host = Arc::new(Footprint {
            ranges: Mutex::new(vec![(range.clone(), writes)]),
            unknown: false,
            suspects: Vec::new(),
            failure: Mutex::default(),
        });
        let (mut runs, now): (Vec<Queued>, u64) = {
            let mut state = self.wait_for_turn(&host);
            state.queueing.push((host.clone(), this_thread()));
            let runs = state.queued.iter().filter(|run| run.footprint.conflicts(range, writes));
            (runs.cloned().collect(), state.last_ticket)
        };
        let _turn = Turn { ordering: self, footprint: &host, stream: None };
        runs.dedup_by(|run, other| Arc::ptr_eq(&run.stream, &other.stream));
        for run in &runs {
            check_not_captured(&*run.stream)
                .and_then(|()| self.finish(&run.stream, now, Some(&run.footprint)))?;
        }
        Ok(access())
    }

    pub fn wait_for_runs(&self, footprint: &Arc<Footprint>) -> Result<()> {
        let (run, now) = {
            let state = lock(&self.state);
            (
                state.queued.iter().find(|run| Arc::ptr_eq(&run.footprint, footprint)).cloned(),
                state.last_ticket,
            )
        };
        run.map_or(Ok(()), |run| self.finish(&run.stream, now, Some(footprint)))
    }

    pub fn wait_for_stream(&self, stream: &Arc<dyn Stream>) -> Result<()> {
        let now = lock(&self.state).last_ticket;
        self.finish(stream, now, None)
    }

    /// Waits for `stream` without the lock, then drops its entries up to ticket `now`.
    fn finish(&self, stream: &Arc<dyn Stream>, now: u64, suspect: Option<&Arc<Footprint>>) -> Result<()> {
        let result = stream.synchronize();
        let queued = &mut lock(&self.state).queued;
        let is_done = |run: &Queued| Arc::ptr_eq(&run.stream, stream) && run.ticket <= now;
        let suspect = suspect.or(queued.iter().rfind(|run| is_done(run)).map(|run| &run.footprint));
        let result = result.map_err(|error| match suspect {
            Some(footprint) => footprint.blame(error),
            None => error,
        });
        let failure = queued.iter().filter(|run| is_done(run)).find_map(|run| run.footprint.report_failure());
        queued.retain(|run| !is_done(run));
        result.and(failure.map_or(Ok(()), Err))
    }
}
