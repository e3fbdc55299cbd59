//! What concerns the whole process: its options, its exit, `fork`, and errors that came too late for their own call.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use graphlaunch_batcher::tally::FOLDER_VARIABLE;
use graphlaunch_sys::driver::{CUDA_SUCCESS, CUresult};

use crate::driver::checked;
use crate::{lanes, os, per_thread, skipping, tallies};

/// Variables that ask for each launch to be made at its own call, or that show a tool which looks at single launches.
const PLAIN_LAUNCHES: [(&str, &str); 4] = [
    ("GRAPHLAUNCH_PLAIN", "GRAPHLAUNCH_PLAIN is set"),
    ("CUDA_LAUNCH_BLOCKING", "CUDA_LAUNCH_BLOCKING is set"),
    ("NV_SANITIZER_INJECTION_PORT_BASE", "the program runs under compute-sanitizer"),
    ("NV_COMPUTE_PROFILER_PERFWORKS_DIR", "the program runs under Nsight Compute"),
];

static IS_STOPPED: AtomicBool = AtomicBool::new(false);
/// Whether this is a child that `fork` made after the first launch. It has our locks in any state, and no timers.
static IS_FORKED: AtomicBool = AtomicBool::new(false);
static KEPT_ERROR: AtomicU32 = AtomicU32::new(CUDA_SUCCESS);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static TO_RETURN: Cell<CUresult> = const { Cell::new(CUDA_SUCCESS) };
}

/// Shows that this thread is at work in the stand-in.
pub struct Inside(());

impl Drop for Inside {
    fn drop(&mut self) {
        IS_INSIDE.set(false);
    }
}

/// None if the call must only be forwarded: a profiler's callback makes calls from within ours.
pub fn enter() -> Option<Inside> {
    (!IS_FORKED.load(Relaxed) && !IS_INSIDE.replace(true)).then(|| Inside(()))
}

/// Whether a variable is set to anything but nothing or 0.
pub fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

pub fn is_reporting() -> bool {
    static IS_REPORTING: LazyLock<bool> = LazyLock::new(|| is_set(FOLDER_VARIABLE));
    *IS_REPORTING
}

/// Called before each launch. By the first, the driver and the runtime have their handlers for exit, so ours runs
/// before theirs.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        PLAIN_LAUNCHES.iter().filter(|(variable, _)| is_set(variable)).for_each(|(_, why)| stop(why));
        if os::atexit(at_exit) != 0 || os::pthread_atfork(None, None, Some(in_child)) != 0 {
            stop("the process has no room for another exit handler");
        }
        tallies::keep_up_to_date();
    });
}

extern "C" fn in_child() {
    IS_FORKED.store(true, Relaxed);
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

extern "C" fn at_exit() {
    let Some(_inside) = enter() else { return };
    IS_STOPPED.store(true, SeqCst);
    let all_sent = lanes::visit(Duration::from_secs(1), |queue| {
        queue.send_held("exit");
        queue.settle();
    });
    if all_sent {
        per_thread::catch_up("exit", false);
        skipping::keep_all(None);
    }
    tallies::write();
}

/// Holds nothing from now on.
pub fn stop(why: &str) {
    IS_STOPPED.store(true, SeqCst);
    tallies::note("", &format!("batching stopped, since {why}"));
}

pub fn is_stopped() -> bool {
    IS_STOPPED.load(Relaxed)
}

/// Keeps the error of held work for the next launch or wait, which is where CUDA reports any asynchronous error.
pub fn keep_error(status: CUresult) {
    let _ = KEPT_ERROR.compare_exchange(CUDA_SUCCESS, status, SeqCst, SeqCst);
}

pub fn has_kept_error() -> bool {
    KEPT_ERROR.load(Relaxed) != CUDA_SUCCESS
}

pub fn take_error() -> Result<(), CUresult> {
    if !has_kept_error() { Ok(()) } else { checked(KEPT_ERROR.swap(CUDA_SUCCESS, SeqCst)) }
}

/// The address of a function that returns `status` when this thread next calls it, with any arguments.
pub fn function_that_returns(status: CUresult) -> usize {
    extern "C" fn fail() -> CUresult {
        TO_RETURN.get()
    }
    TO_RETURN.set(status);
    fail as *const () as usize
}
