//! Keeps the process from ending while the driver's compiler is at work for us.
//!
//! The driver loads its compiler on first use. That library's exit handlers are then newer than ours, so they would run
//! first, and free what the compiling thread still uses. But `exit` runs the calling thread's own destructors before
//! any handler. So the main thread, and each that calls the driver, has one that waits for the compiler.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::{lock, os, process};

static IN_USE: Mutex<()> = Mutex::new(());
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

struct ThreadEnd;

thread_local! {
    static THREAD_END: ThreadEnd = const { ThreadEnd };
}

impl Drop for ThreadEnd {
    /// Only the main thread's end is known to be that of the process.
    fn drop(&mut self) {
        if os::is_main_thread() { close() } else { wait() }
    }
}

/// Makes the calling thread's end wait for the compiler.
pub extern "C" fn watch_thread() {
    let _ = THREAD_END.try_with(|_| ());
}

// SAFETY: the loader calls each pointer in this section once, and a C function may ignore its arguments.
#[unsafe(link_section = ".init_array")]
#[used]
static WATCH_LOADING_THREAD: extern "C" fn() = watch_thread;

fn wait() {
    if !process::is_forked() {
        drop(lock(&IN_USE));
    }
}

extern "C" fn close() {
    IS_CLOSED.store(true, SeqCst);
    wait();
}

/// Calls `compile`, unless the process is ending.
pub fn using<T>(compile: impl FnOnce() -> Option<T>) -> Option<T> {
    let _in_use = lock(&IN_USE);
    (!IS_CLOSED.load(SeqCst)).then_some(())?;
    let compiled = compile();
    // This handler is newer than the compiler's, so no further use can begin under them.
    if os::atexit(close) != 0 {
        IS_CLOSED.store(true, SeqCst);
    }
    compiled
}
