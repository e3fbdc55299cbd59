//! The host threads that help with a large launch.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

/// The process in which a simulator first used rayon's global pool, or 0.
static GLOBAL_POOL_OWNER: AtomicU32 = AtomicU32::new(0);

/// A simulator's threads. The child of a fork inherits a pool but none of its threads, so it works alone.
pub enum Threads {
    /// rayon's global pool, with a thread for each core.
    Global,
    /// A pool of helpers, which only `process` has.
    Own { pool: Option<ThreadPool>, process: u32 },
}

impl Threads {
    /// At most `most` threads, the caller's among them; `None` for one for each core.
    pub fn new(most: Option<usize>) -> Self {
        let Some(most) = most else { return Self::Global };
        // If no helpers can be had, the caller works alone.
        let pool = (most > 1).then(|| ThreadPoolBuilder::new().num_threads(most - 1).build().ok()).flatten();
        Self::Own { pool, process: std::process::id() }
    }

    /// How many threads can work beside the caller.
    pub fn helpers(&self) -> usize {
        let here = std::process::id();
        match self {
            Self::Global => match GLOBAL_POOL_OWNER.compare_exchange(0, here, Relaxed, Relaxed) {
                Err(owner) if owner != here => 0,
                _ => rayon::current_num_threads() - 1,
            },
            Self::Own { pool: Some(pool), process } if *process == here => pool.current_num_threads(),
            Self::Own { .. } => 0,
        }
    }

    /// Runs `work`, which may start up to [`Self::helpers`] tasks, and waits for those.
    pub fn scope<'s>(&self, work: impl FnOnce(&Scope<'s>)) {
        match self {
            Self::Own { pool: Some(pool), .. } => pool.in_place_scope(work),
            _ => rayon::in_place_scope(work),
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Stopping a pool takes locks that its threads may have held at the fork.
        if let Self::Own { pool, process } = self
            && *process != std::process::id()
        {
            std::mem::forget(pool.take());
        }
    }
}
