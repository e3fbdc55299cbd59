//! The stand-in for `libcuda.so.1`: it forwards every call to the real driver, but holds launches in queues and
//! sends those that repeat as graphs. `graphlaunch-batcher` makes the decisions, and this crate carries them out.
//!
//! No program links it. `graphlaunch-accelerate` compiles it to a library, and writes a second one with the real
//! driver's name and symbols, each of which jumps to `stubs`.
//!
//! # Why the program cannot tell
//!
//! 1. A launch is asynchronous, so only a later call can depend on its having been queued, or a host that watches
//!    memory. Every call that is not known to be harmless first sends what it could depend on, and a timer serves
//!    the host.
//! 2. Each stream has a queue of its own, a *lane*. Two lanes hold work at once only if the driver would not order
//!    their streams either.
//! 3. A launch is held only if one of its form has succeeded, its grid is valid, and its stream is in good health
//!    and not being captured. So errors come at their own calls.
//! 4. A call that the program makes itself is made outside our locks, so it blocks only its own thread.
//!
//! | Module | Its job |
//! |---|---|
//! | `stubs`, `entry`, `hooks` | where calls arrive: the machine code, any call, and those whose arguments matter |
//! | `dispatch`, `resting` | what is done before a call, the way of a launch, and a short way while nothing repeats |
//! | `lanes`, `queue`, `timer` | the table of lanes, what one holds, and the thread that empties it |
//! | `outbox` | the pieces that a slow host leaves for that thread to send |
//! | `request`, `forms`, `kernels` | a launch as given, the forms that are known to be valid, and kernels' attributes |
//! | `sender`, `per_thread` | launching plainly and as graphs, also for a thread's default stream |
//! | `skipping` | `--skip-waits` |
//! | `code` | the code that the program loaded, waiting twins of its kernels, and which launches are independent |
//! | `process`, `tallies` | options, exit and `fork`; the counts for the report |
//! | `driver`, `os` | the real driver, and the C library |

mod code;
mod dispatch;
mod driver;
mod entry;
mod forms;
mod hooks;
mod kernels;
mod lanes;
mod os;
mod outbox;
mod per_thread;
mod process;
mod queue;
mod request;
mod resting;
mod sender;
mod skipping;
mod stubs;
mod tallies;
mod timer;

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

/// The crates of the library, each with the folder of its source, and each after those that it uses.
pub const CRATES: [(&str, &str); 5] = [
    ("graphlaunch_sys", graphlaunch_sys::FOLDER),
    ("graphlaunch_ptx", graphlaunch_ptx::FOLDER),
    graphlaunch_batcher::FOLDERS[0],
    graphlaunch_batcher::FOLDERS[1],
    ("graphlaunch_stand_in", env!("CARGO_MANIFEST_DIR")),
];

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks what a lane's thread may hold. As a rule it does so for less time than sleeping and waking would take.
fn lock_soon<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    lock_within(mutex, Duration::from_micros(200)).unwrap_or_else(|| lock(mutex))
}

/// Gives up after `patience`: the driver may be blocking the thread that has the lock for good.
fn lock_within<T>(mutex: &Mutex<T>, patience: Duration) -> Option<MutexGuard<'_, T>> {
    let mut start = None;
    loop {
        match mutex.try_lock() {
            Ok(locked) => return Some(locked),
            Err(TryLockError::WouldBlock) if start.get_or_insert_with(Instant::now).elapsed() < patience => {
                std::thread::yield_now()
            }
            Err(_) => return None,
        }
    }
}
