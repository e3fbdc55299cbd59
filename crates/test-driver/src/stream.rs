//! Streams and events.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_void};
use std::rc::Rc;

use graphlaunch_sys::driver::*;

use crate::capture::Position;
use crate::interface::{ContextId, EventId, Out, StreamId, new_handle};
use crate::queue::{Job, Ticket};
use crate::work::Work;
use crate::{Driver, Result, require};

/// How a stream stands to the legacy default stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Legacy,
    /// It waits for the legacy stream, and that waits for it.
    Blocking,
    NonBlocking,
}

pub struct Stream {
    pub context: ContextId,
    pub flavour: Flavour,
    pub last: Option<Ticket>,
    pub capturing: Option<Position>,
}

pub struct Event {
    pub handle: EventId,
    pub mark: RefCell<Mark>,
}

/// Where an event was last recorded.
#[derive(Clone)]
pub enum Mark {
    Nowhere,
    Queued(Ticket),
    Captured(Position),
}

impl Event {
    pub fn ticket(&self) -> Option<Ticket> {
        if let Mark::Queued(ticket) = *self.mark.borrow() { Some(ticket) } else { None }
    }
}

impl Driver {
    fn new_stream(&mut self, flavour: Flavour) -> Result<StreamId> {
        Ok(self.streams.add(Stream { context: self.context()?, flavour, last: None, capturing: None }))
    }

    /// The stream that a caller's handle means, which for a default stream depends on the caller.
    pub fn stream(&mut self, handle: StreamId) -> Result<StreamId> {
        self.check_fault()?;
        let (thread, flavour) = match handle.raw() {
            raw if raw.is_null() || raw == CU_STREAM_LEGACY => (None, Flavour::Legacy),
            raw if raw == CU_STREAM_PER_THREAD => (Some(std::thread::current().id()), Flavour::Blocking),
            _ => return self.streams.get(handle).map(|_| handle),
        };
        let key = (self.context()?, thread);
        if !self.default_streams.contains_key(&key) {
            let stream = self.new_stream(flavour)?;
            self.default_streams.insert(key, stream);
        }
        Ok(self.default_streams[&key])
    }

    /// As [`Self::stream`], unless a capture forbids work on it.
    pub fn stream_for_work(&mut self, handle: StreamId) -> Result<StreamId> {
        let stream = self.stream(handle)?;
        let blocked = self.captures_that_block(stream);
        self.invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, |capture| {
            blocked.contains(&capture.id)
        })?;
        let is_invalidated = self.capture_of(stream).is_some_and(|capture| capture.is_invalidated);
        require(!is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED).map(|()| stream)
    }

    /// Queues `work`, or adds it to the stream's capture.
    pub fn submit(&mut self, stream: StreamId, work: Work) -> Result {
        if self.streams[stream].capturing.is_some() {
            return self.capture_work(stream, work, false);
        }
        self.enqueue(stream, Job::Single(work), Vec::new(), Vec::new());
        Ok(())
    }

    fn record(&mut self, event: EventId, stream: StreamId, is_external: bool) -> Result {
        let (event, stream) = (self.events.get(event)?.clone(), self.stream_for_work(stream)?);
        let mark = match self.streams[stream].capturing.clone() {
            Some(_) if is_external => return self.submit(stream, Work::Record(event)),
            Some(position) => Mark::Captured(position),
            None if is_external => return Err(CUDA_ERROR_ILLEGAL_STATE),
            None => Mark::Queued(self.enqueue(stream, Job::Single(Work::Empty), Vec::new(), Vec::new())),
        };
        event.mark.replace(mark);
        Ok(())
    }

    /// A query waits too: the work might have been that quick, and would otherwise never run.
    fn synchronize_stream(&mut self, stream: StreamId) -> Result {
        let stream = self.stream_for_work(stream)?;
        self.refuse_if_capturing(stream)?;
        self.refuse_if_unsafe_in_capture()?;
        self.finish(stream)
    }

    fn synchronize_event(&mut self, event: EventId) -> Result {
        let event = self.events.get(event)?.clone();
        if let Mark::Captured(position) = &*event.mark.borrow() {
            self.invalidate_captures(CUDA_ERROR_CAPTURED_EVENT, |capture| capture.id == position.capture)?;
            return Err(CUDA_ERROR_INVALID_VALUE);
        }
        self.refuse_if_unsafe_in_capture()?;
        self.wait_for(event.ticket())
    }
}

fn flavour(flags: c_uint) -> Result<Flavour> {
    match flags {
        CU_STREAM_DEFAULT => Ok(Flavour::Blocking),
        CU_STREAM_NON_BLOCKING => Ok(Flavour::NonBlocking),
        _ => Err(CUDA_ERROR_INVALID_VALUE),
    }
}

entry_points!(
    fn cuStreamCreate(driver: &mut Driver, stream: Out<StreamId>, flags: c_uint) -> Result {
        stream.set(driver.new_stream(flavour(flags)?)?)
    }

    fn cuStreamCreateWithPriority(
        driver: &mut Driver,
        stream: Out<StreamId>,
        flags: c_uint,
        _priority: c_int,
    ) -> Result {
        stream.set(driver.new_stream(flavour(flags)?)?)
    }

    fn cuStreamDestroy_v2(driver: &mut Driver, stream: StreamId) -> Result {
        if let Some(position) = driver.streams.remove(stream)?.capturing {
            driver.leave_capture(stream, position);
        }
        Ok(())
    }

    fn cuStreamGetCtx(driver: &mut Driver, stream: StreamId, context: Out<ContextId>) -> Result {
        let stream = driver.stream(stream)?;
        context.set(driver.streams[stream].context)
    }

    fn cuStreamGetFlags(driver: &mut Driver, stream: StreamId, flags: Out<c_uint>) -> Result {
        let stream = driver.stream(stream)?;
        let is_blocking = driver.streams[stream].flavour != Flavour::NonBlocking;
        flags.set(if is_blocking { CU_STREAM_DEFAULT } else { CU_STREAM_NON_BLOCKING })
    }

    fn cuStreamSynchronize(driver: &mut Driver, stream: StreamId) -> Result {
        driver.synchronize_stream(stream)
    }

    fn cuStreamQuery(driver: &mut Driver, stream: StreamId) -> Result {
        driver.synchronize_stream(stream)
    }

    fn cuStreamWaitEvent(driver: &mut Driver, stream: StreamId, event: EventId, flags: c_uint) -> Result {
        let (event, stream) = (driver.events.get(event)?.clone(), driver.stream_for_work(stream)?);
        let (mark, capture) =
            (event.mark.borrow().clone(), driver.capture_of(stream).map(|capture| capture.id));
        match (flags, mark, capture) {
            (CU_EVENT_WAIT_EXTERNAL, _, Some(_)) => driver.submit(stream, Work::Wait(event)),
            (CU_EVENT_WAIT_EXTERNAL, _, None) => Err(CUDA_ERROR_ILLEGAL_STATE),
            (CU_EVENT_WAIT_DEFAULT, Mark::Nowhere, _) => Ok(()),
            (CU_EVENT_WAIT_DEFAULT, Mark::Captured(position), _) => driver.join_capture(stream, position),
            (CU_EVENT_WAIT_DEFAULT, Mark::Queued(_), Some(own)) => {
                driver.invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, |capture| capture.id == own)
            }
            (CU_EVENT_WAIT_DEFAULT, Mark::Queued(ticket), None) => {
                driver.enqueue(stream, Job::Single(Work::Empty), vec![ticket], Vec::new());
                Ok(())
            }
            _ => Err(CUDA_ERROR_INVALID_VALUE),
        }
    }

    fn cuLaunchHostFunc(
        driver: &mut Driver,
        stream: StreamId,
        function: CUhostFn,
        data: *mut c_void,
    ) -> Result {
        let stream = driver.stream_for_work(stream)?;
        driver.submit(stream, Work::Host(function.ok_or(CUDA_ERROR_INVALID_VALUE)?, data))
    }

    fn cuEventCreate(driver: &mut Driver, event: Out<EventId>, _flags: c_uint) -> Result {
        driver.context()?;
        let handle = new_handle();
        driver.events.0.insert(handle, Rc::new(Event { handle, mark: RefCell::new(Mark::Nowhere) }));
        event.set(handle)
    }

    fn cuEventDestroy_v2(driver: &mut Driver, event: EventId) -> Result {
        driver.events.remove(event).map(drop)
    }

    fn cuEventRecord(driver: &mut Driver, event: EventId, stream: StreamId) -> Result {
        driver.record(event, stream, false)
    }

    fn cuEventRecordWithFlags(
        driver: &mut Driver,
        event: EventId,
        stream: StreamId,
        flags: c_uint,
    ) -> Result {
        driver.record(event, stream, flags == CU_EVENT_RECORD_EXTERNAL)
    }

    fn cuEventSynchronize(driver: &mut Driver, event: EventId) -> Result {
        driver.synchronize_event(event)
    }

    fn cuEventQuery(driver: &mut Driver, event: EventId) -> Result {
        driver.synchronize_event(event)
    }
);
