//! Ctrl-C in a simulated kernel that does not end.
//!
//! Python's signal handler only sets a flag. The main thread acts on it at its next check, which a run makes
//! between batches. So a thread listens during a long call, and stops the simulator if no check comes in time.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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

/// The listening thread, and the call that it watches.
struct Watcher {
    /// The child of a fork inherits no thread, and perhaps a lock that is held, so it makes a watcher of its own.
    process: u32,
    thread: Thread,
    watched: &'static Mutex<Option<Watched>>,
}

static PRESSED: AtomicBool = AtomicBool::new(false);

/// Runs `work`, which Ctrl-C can stop even inside a kernel if `device` is the simulator.
pub(crate) fn watching<T>(device: &Device, work: impl FnOnce() -> T) -> T {
    let watcher = (device.is_simulator() && is_main_thread()).then(watcher).flatten();
    let Some(watcher) = watcher.filter(|watcher| lock(watcher.watched).is_none()) else { return work() };
    *lock(watcher.watched) = Some(Watched { device: device.clone(), replaced: None, ticks_since_press: 0 });
    watcher.thread.unpark();
    let _end = End(watcher);
    work()
}

/// This process's watcher. Only the main thread asks for it.
fn watcher() -> Option<&'static Watcher> {
    thread_local!(static WATCHER: Cell<Option<&'static Watcher>> = const { Cell::new(None) });
    let process = std::process::id();
    if WATCHER.get().is_none_or(|watcher| watcher.process != process) {
        let watched: &'static Mutex<_> = Box::leak(Box::default());
        let started =
            thread::Builder::new().name("graphlaunch-ctrl-c".into()).spawn(|| watch(watched)).ok()?;
        WATCHER.set(Some(Box::leak(Box::new(Watcher {
            process,
            thread: started.thread().clone(),
            watched,
        }))));
    }
    WATCHER.get()
}

fn is_main_thread() -> bool {
    // SAFETY: these have no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) }
}

/// Says that Python has dealt with any Ctrl-C so far, and wants the run to go on.
pub(crate) fn dismiss() {
    PRESSED.store(false, Relaxed);
}

struct End(&'static Watcher);

impl Drop for End {
    fn drop(&mut self) {
        if let Some(python) = lock(self.0.watched).take().and_then(|watched| watched.replaced) {
            // SAFETY: this puts back what the system gave.
            unsafe { libc::sigaction(libc::SIGINT, &python, std::ptr::null_mut()) };
        }
        dismiss();
    }
}

fn watch(watched: &Mutex<Option<Watched>>) {
    loop {
        thread::sleep(TICK);
        let is_running = lock(watched).as_mut().map(tick).is_some();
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
