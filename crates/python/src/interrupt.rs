//! Ctrl-C in a simulated kernel that does not end.
//!
//! Python's signal handler only sets a flag. The main thread acts on it at its next check, which a run makes
//! between batches. So a thread listens during a long call, and stops the simulator if no check comes in time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use graphlaunch::Device;

use crate::call::lock;

const TICK: Duration = Duration::from_millis(100);
/// The ticks that a batch gets to end by itself, which leaves the buffers at a known step.
const PATIENCE: u32 = 10;

struct Watched {
    device: Device,
    /// Python's handler, while ours stands in for it.
    replaced: Option<libc::sigaction>,
    ticks_since_press: u32,
}

static WATCHED: Mutex<Option<Watched>> = Mutex::new(None);
static PRESSED: AtomicBool = AtomicBool::new(false);

/// Runs `work`, which Ctrl-C can stop even inside a kernel if `device` is the simulator.
pub(crate) fn watching<T>(device: &Device, work: impl FnOnce() -> T) -> T {
    thread_local!(static IS_MAIN: bool = is_main_thread());
    if !device.is_simulator() || !IS_MAIN.with(|is_main| *is_main) || lock(&WATCHED).is_some() {
        return work();
    }
    static WATCHER: OnceLock<Option<Thread>> = OnceLock::new();
    let start = || thread::Builder::new().name("graphlaunch-ctrl-c".into()).spawn(watch).ok();
    *lock(&WATCHED) = Some(Watched { device: device.clone(), replaced: None, ticks_since_press: 0 });
    WATCHER.get_or_init(|| start().map(|watcher| watcher.thread().clone())).iter().for_each(Thread::unpark);
    let _end = End;
    work()
}

fn is_main_thread() -> bool {
    // SAFETY: these have no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) }
}

/// Says that Python has dealt with any Ctrl-C so far, and wants the run to go on.
pub(crate) fn dismiss() {
    PRESSED.store(false, Relaxed);
}

struct End;

impl Drop for End {
    fn drop(&mut self) {
        if let Some(python) = lock(&WATCHED).take().and_then(|watched| watched.replaced) {
            // SAFETY: this puts back what the system gave.
            unsafe { libc::sigaction(libc::SIGINT, &python, std::ptr::null_mut()) };
        }
        dismiss();
    }
}

fn watch() {
    loop {
        thread::sleep(TICK);
        let is_running = lock(&WATCHED).as_mut().map(tick).is_some();
        if !is_running {
            thread::park();
        }
    }
}

fn tick(watched: &mut Watched) {
    watched.replaced = watched.replaced.or_else(listen);
    watched.ticks_since_press = if PRESSED.load(Relaxed) { watched.ticks_since_press + 1 } else { 0 };
    if watched.ticks_since_press >= PATIENCE {
        watched.device.interrupt();
    }
}

/// Puts our handler in the place of Python's, if there is one, and gives that.
fn listen() -> Option<libc::sigaction> {
    extern "C" fn pressed(_: libc::c_int) {
        PRESSED.store(true, Relaxed);
        // SAFETY: Python documents this as safe in a signal handler, and without the interpreter lock.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    }
    // SAFETY: zeros are a valid action, the pointers are to locals, and our handler is safe in a signal.
    unsafe {
        let mut python: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut python);
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&python.sa_sigaction) {
            return None;
        }
        let mut ours = python;
        ours.sa_sigaction = pressed as *const () as usize;
        libc::sigaction(libc::SIGINT, &ours, std::ptr::null_mut());
        Some(python)
    }
}
