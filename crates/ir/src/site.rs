//! Where the user wrote a step.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// A line of the user's source or plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// The file.
    pub file: Arc<Cow<'static, str>>,
    /// The line, from 1.
    pub line: u32,
}

thread_local! {
    /// Finds the user's line, where that is in another language.
    static FIND_CALLER: Cell<Option<fn() -> Site>> = const { Cell::new(None) };
}

impl Site {
    /// A line of `file`.
    pub fn new(file: impl Into<Cow<'static, str>>, line: u32) -> Self {
        Self { file: Arc::new(file.into()), line }
    }

    /// The line that called into the library.
    #[track_caller]
    pub fn caller() -> Self {
        let location = Location::caller();
        FIND_CALLER.get().map_or_else(|| Self::new(location.file(), location.line()), |find| find())
    }

    /// Runs `work`, during which [`Self::caller`] on this thread gives what `find` does.
    pub fn with_caller<T>(find: fn() -> Self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<fn() -> Site>);
        impl Drop for Restore {
            fn drop(&mut self) {
                FIND_CALLER.set(self.0);
            }
        }
        let _restore = Restore(FIND_CALLER.replace(Some(find)));
        work()
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
