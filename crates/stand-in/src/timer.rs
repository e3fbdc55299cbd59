//! The thread that sends a lane's work when the host has stopped launching, as it does to poll memory or to compute.
//! It also sends the pieces that a slow host has posted.
//!
//! Waking a thread costs more than a launch does, so the timer watches a deadline by itself while the lane is busy.
//! It is woken only after it has gone to rest.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::thread::{self, Thread};
use std::time::Duration;

use graphlaunch_batcher::{Nanoseconds, QUIET};

use crate::lanes::Lane;
use crate::{os, process};

/// How often it looks while nothing is held. No work is due sooner than this after its launch.
const LOOK_EVERY: Duration = Duration::from_nanos(QUIET);
/// It goes to rest after this many looks that found nothing.
const IDLE_LOOKS: u32 = 100;
const NOTHING_DUE: Nanoseconds = 0;
/// A time that has passed.
pub const AT_ONCE: Nanoseconds = 1;

pub struct Timer {
    due: AtomicU64,
    is_resting: AtomicBool,
    /// The processor on which the held work was launched.
    host_processor: AtomicI32,
    thread: OnceLock<Option<Thread>>,
}

impl Timer {
    pub const fn new() -> Self {
        Self {
            due: AtomicU64::new(NOTHING_DUE),
            is_resting: AtomicBool::new(false),
            host_processor: AtomicI32::new(-1),
            thread: OnceLock::new(),
        }
    }

    /// Starts the thread if need be, and says whether there is one.
    pub fn start(&self, lane: &'static Lane) -> bool {
        self.thread
            .get_or_init(|| os::spawn(move || lane.timer.watch(lane)).map(|made| made.thread().clone()))
            .is_some()
    }

    /// The lane must be locked.
    pub fn set(&self, due: Option<Nanoseconds>) {
        let due = due.unwrap_or(NOTHING_DUE);
        if due == NOTHING_DUE || self.due.load(Relaxed) != NOTHING_DUE {
            return self.due.store(due, Relaxed);
        }
        self.host_processor.store(os::sched_getcpu(), Relaxed);
        // Each side writes its own word and then reads the other's, so at least one of them sees the other.
        self.due.store(due, SeqCst);
        if self.is_resting.load(SeqCst) {
            self.thread.get().into_iter().flatten().for_each(Thread::unpark);
        }
    }

    fn watch(&self, lane: &'static Lane) {
        let (_inside, mut idle_looks) = (process::enter(), 0);
        let allowed = os::Processors::allowed();
        loop {
            // The scheduler tends to put a thread beside the one that woke it, where each look would interrupt the host.
            let host = self.host_processor.load(Relaxed);
            if host == os::sched_getcpu() {
                allowed.keep_off(host);
            }
            let (due, now) = (self.due.load(Relaxed), os::now());
            idle_looks = if due == NOTHING_DUE { idle_looks + 1 } else { 0 };
            if idle_looks > IDLE_LOOKS {
                self.is_resting.store(true, SeqCst);
                while self.due.load(SeqCst) == NOTHING_DUE {
                    thread::park();
                }
                self.is_resting.store(false, SeqCst);
            } else if due == NOTHING_DUE {
                thread::sleep(LOOK_EVERY);
            } else if now < due {
                thread::sleep(Duration::from_nanos(due - now));
            } else if let Some(outbox) = lane.with(|queue| queue.send_if_due(os::now())).flatten() {
                drop(outbox.send_posted());
            }
        }
    }
}
