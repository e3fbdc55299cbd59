//! Reports progress, and keeps the host close enough behind the device for a stop to be prompt.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use graphlaunch_ir::Var;

use crate::Counts;
use crate::backend::{Backend, Event, Result, Stream};

/// How far a run has come, in steps.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The steps that have been handed to the device, which is at most a moment behind.
    pub done: u64,
    /// The steps of the whole run, if that is known.
    pub total: Option<u64>,
    /// Between the passes of an outermost loop, its index and the pass that comes next.
    pub at: Option<(Var, u64)>,
    /// What the run has done so far.
    pub counts: Counts,
}

impl Progress {
    /// This progress, as that of a run that did `steps` before it began to count.
    #[must_use]
    pub fn after(self, steps: u64) -> Self {
        Self { done: self.done + steps, total: self.total.map(|total| total.saturating_add(steps)), ..self }
    }
}

/// Is told of progress between batches, and may stop the run.
pub type Observer<'a> = &'a mut dyn FnMut(Progress) -> ControlFlow<()>;

/// How much work is queued between two calls of the observer.
const INTERVAL: Duration = Duration::from_millis(40);

pub(crate) struct Watch<'a> {
    observer: Observer<'a>,
    progress: Progress,
    /// Events at the ends of the last two stretches of work. The host waits for the older, so the device never
    /// idles. They are made when first needed, since their cost would show in a short run.
    marks: [Option<Box<dyn Event>>; 2],
    backend: &'a dyn Backend,
    stretch: u64,
    looked_at: (u64, Instant),
}

impl<'a> Watch<'a> {
    pub fn new(backend: &'a dyn Backend, observer: Observer<'a>, total: Option<u64>) -> Self {
        Self {
            observer,
            progress: Progress { done: 0, total, at: None, counts: Counts::default() },
            marks: [None, None],
            backend,
            stretch: 1,
            looked_at: (0, Instant::now()),
        }
    }

    pub fn advance(&mut self, steps: u64) {
        self.progress.done += steps;
    }

    /// Counts a pass that may hand nothing over, so that a loop of such passes can still be stopped.
    pub fn idle(&mut self) {
        self.stretch = self.stretch.saturating_sub(1);
    }

    /// Asks the observer whether to go on, if it is time to.
    pub fn poll(
        &mut self,
        stream: &dyn Stream,
        synchronous: bool,
        at: Option<(Var, u64)>,
        counts: Counts,
    ) -> Result<ControlFlow<()>> {
        let (queued, since) = (self.progress.done - self.looked_at.0, self.looked_at.1);
        if queued < self.stretch && !(synchronous && since.elapsed() >= INTERVAL) {
            return Ok(ControlFlow::Continue(()));
        }
        let mark = self.marks[0].take().map_or_else(|| self.backend.event(), Ok)?;
        stream.record(&*mark)?;
        self.marks = [self.marks[1].take(), Some(mark)];
        self.marks[0].iter().try_for_each(|older| older.synchronize())?;
        let speed_up = (INTERVAL.as_secs_f64() / since.elapsed().as_secs_f64()).min(3.0);
        self.stretch = (queued as f64 * speed_up).max(1.0) as u64;
        self.looked_at = (self.progress.done, Instant::now());
        Ok((self.observer)(Progress { at, counts, ..self.progress }))
    }
}
