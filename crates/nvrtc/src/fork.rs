//! Makes `fork` wait for the compilations in progress.
//!
//! A child has only the thread that forked. Any lock that another thread held inside NVRTC would stay locked in the
//! child, whose own first compilation would then hang.

use std::cell::{Cell, RefCell};
use std::sync::{Once, PoisonError, RwLock, RwLockWriteGuard};

/// Held for reading by each thread that compiles, and for writing across a fork.
static COMPILING: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_COMPILING: Cell<bool> = const { Cell::new(false) };
    static HELD_ACROSS_FORK: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Runs `work`, and makes a fork by any other thread wait until it ends. Calls may nest.
pub fn delaying_forks<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IS_COMPILING.set(false);
        }
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handlers do not unwind, and the C library forgets them if this library is unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) };
    });
    if IS_COMPILING.replace(true) {
        return work();
    }
    let _leave = Leave;
    let _compiling = COMPILING.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

extern "C" fn before_fork() {
    // A thread that compiles forks only to start a tool, and must not wait for itself.
    if !IS_COMPILING.get() {
        // This fails only while the thread ends, and the fork then goes ahead.
        let _ = HELD_ACROSS_FORK
            .try_with(|held| held.replace(Some(COMPILING.write().unwrap_or_else(PoisonError::into_inner))));
    }
}

extern "C" fn after_fork() {
    // As above.
    let _ = HELD_ACROSS_FORK.try_with(RefCell::take);
}
