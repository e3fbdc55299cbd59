//! The short way for launches while a lane's batcher rests, as it does when nothing repeats.
//!
//! Even finding the lane costs a few percent of a launch. So the lane lends the calling thread some launches on its
//! stream, which go straight to the driver for as long as no lane is open. An open lane may hold work that they must
//! follow. Any launch that takes the long way ends the loan.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{lanes, per_thread, process, skipping};

/// The most launches that are lent at once.
pub const LOAN: u64 = 512;

/// The launches that took the short way, for the report.
static LAUNCHES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// A stream as the program names it, and the launches that are left.
    static LENT: Cell<(usize, u64)> = const { Cell::new((0, 0)) };
}

/// Whether the calling thread's launches need nothing done for them, once no lane is open.
pub fn may_borrow() -> bool {
    !skipping::is_on() && !per_thread::is_behind()
}

pub fn lend(stream: usize, launches: u64) {
    LENT.set((stream, launches));
}

/// Whether this launch may go straight to the driver.
#[inline]
pub fn takes_short_way(stream: usize) -> bool {
    let (lent_stream, left) = LENT.get();
    if left == 0 {
        return false;
    }
    let may = stream == lent_stream && lanes::are_all_closed() && !process::has_kept_error();
    LENT.set((stream, if may { left - 1 } else { 0 }));
    if may && process::is_reporting() {
        LAUNCHES.fetch_add(1, Relaxed);
    }
    may
}

pub fn launches() -> u64 {
    LAUNCHES.load(Relaxed)
}
