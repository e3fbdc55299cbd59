//! A thread's own default stream, which no other thread can name.
//!
//! The timer and other threads must be able to send its held work. So that work goes to a helper stream instead, which
//! waits for the thread's stream before the first held launch. The thread's stream in turn waits for the helper before
//! the thread next uses it. Both block on the legacy stream, so all other order is as it was.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use graphlaunch_sys::driver::*;

use crate::dispatch::PER_THREAD;
use crate::driver::{api, beside_captures, checked, output};
use crate::{lanes, process};

/// Streams are aligned, so no handle has these low bits but those that [`own_stream`] makes.
const LOW_BITS: usize = 7;

/// Ends a thread's lanes when it ends.
struct Owner;

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(_inside) = process::enter() {
            lanes::close(lanes::of_stream(own_stream()));
        }
    }
}

thread_local! {
    static OWN_STREAM: Cell<usize> = const { Cell::new(0) };
    static OWNER: Owner = const { Owner };
    /// Whether a helper may have work that this thread's stream has not waited for.
    static IS_BEHIND: Cell<bool> = const { Cell::new(false) };
}

/// A number that stands for the calling thread's default stream among the handles of streams.
pub fn own_stream() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(1);
    if OWN_STREAM.get() == 0 {
        OWN_STREAM.set(THREADS.fetch_add(1, Relaxed) * (LOW_BITS + 1) + PER_THREAD);
    }
    OWN_STREAM.get()
}

pub fn is_own_stream_of_a_thread(stream: usize) -> bool {
    stream & LOW_BITS == PER_THREAD
}

pub fn is_behind() -> bool {
    IS_BEHIND.get()
}

/// Makes the calling thread's default streams wait for all that it has launched on them.
pub fn catch_up(cause: &'static str, is_wait: bool) {
    if IS_BEHIND.replace(false) {
        lanes::rejoin(lanes::of_stream(own_stream()), cause, is_wait);
    }
}

pub struct Helper {
    pub stream: usize,
    event: usize,
    /// Whether it has taken over from the thread's stream.
    is_ahead: bool,
}

impl Helper {
    /// Makes one for the calling thread, in the current context.
    pub fn new() -> Option<Self> {
        OWNER.try_with(|_| ()).ok()?;
        // SAFETY: the pointers are to locals, and the stream is ours to destroy.
        beside_captures(|| unsafe {
            let stream = output(|stream| (api().cuStreamCreate)(stream, CU_STREAM_DEFAULT))?;
            let Some(event) = output(|event| (api().cuEventCreate)(event, CU_EVENT_DISABLE_TIMING)) else {
                (api().cuStreamDestroy_v2)(stream);
                return None;
            };
            Some(Self { stream: stream as usize, event: event as usize, is_ahead: false })
        })
    }

    fn order(&self, first: usize, second: usize) -> Result<(), CUresult> {
        // SAFETY: the event and both streams are live.
        unsafe {
            checked((api().cuEventRecord)(self.event as _, first as _))?;
            checked((api().cuStreamWaitEvent)(second as _, self.event as _, CU_EVENT_WAIT_DEFAULT))
        }
    }

    /// Takes over from the calling thread's stream, and says whether that worked.
    pub fn take_over(&mut self) -> bool {
        if !self.is_ahead {
            self.is_ahead = self.order(PER_THREAD, self.stream).is_ok();
        }
        IS_BEHIND.set(true);
        self.is_ahead
    }

    /// Hands back to the calling thread's stream. Nothing may be held.
    pub fn hand_back(&mut self) {
        if std::mem::take(&mut self.is_ahead)
            && let Err(status) = self.order(self.stream, PER_THREAD)
        {
            process::keep_error(status);
        }
    }

    /// Any thread may do this. One that is not the owner cannot hand back, so it waits for the work instead.
    pub fn destroy(mut self, owner: usize) {
        if owner == own_stream() {
            self.hand_back();
        }
        // SAFETY: both are ours, and the driver lets queued work finish.
        beside_captures(|| unsafe {
            if self.is_ahead {
                (api().cuStreamSynchronize)(self.stream as _);
            }
            (api().cuEventDestroy_v2)(self.event as _);
            (api().cuStreamDestroy_v2)(self.stream as _);
        });
    }
}
