//! Which waits `--skip-waits` may put off.
//!
//! A wait does two things: it lets the host see results, and it orders later work on other streams. So a wait is put
//! off only if all that it would wait for is launches on one stream, and it is made up for before any call but a
//! further launch on that stream. Until then the host cannot notice, unless it has a way to see the GPU's work without
//! a call. Once it has one, [`Waits::keep_all`] ends the skipping for good.

/// The variable that turns the skipping on.
pub const VARIABLE: &str = "GRAPHLAUNCH_SKIP_WAITS";
/// A function of the stand-in that does the same. It takes and gives nothing.
pub const SWITCH_SYMBOL: &std::ffi::CStr = c"graphlaunch_stand_in_skip_waits";

/// What a wait covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The context's handle.
    pub context: usize,
    /// One stream of it, or all.
    pub stream: Option<usize>,
}

impl Scope {
    fn covers(self, other: Self) -> bool {
        self.context == other.context && (self.stream.is_none() || self.stream == other.stream)
    }
}

/// What is known about the work that has not been waited for. Each method that gives a scope gives a wait that was
/// put off, which the caller must make before it goes on.
#[derive(Debug)]
pub struct Waits {
    /// What the last real wait covered, if there have been only launches on one stream since.
    settled: Option<Scope>,
    /// That stream.
    launched_on: Option<Scope>,
    owed: Option<Scope>,
    keeps_all: bool,
}

impl Waits {
    /// The state at the start.
    pub const NEW: Self = Self { settled: None, launched_on: None, owed: None, keeps_all: false };

    /// Says whether this wait can be put off. If not, call [`Self::before_other_call`], and then [`Self::waited`].
    pub fn puts_off(&mut self, wait: Scope) -> bool {
        let is_known = self.settled.is_some_and(|settled| settled.covers(wait));
        let can = !self.keeps_all && is_known && self.launched_on.is_some_and(|stream| wait.covers(stream));
        if can {
            self.owed = self.launched_on;
        }
        can
    }

    /// Takes a wait that was made and succeeded.
    pub fn waited(&mut self, wait: Scope) {
        (self.settled, self.launched_on) = (Some(wait), None);
    }

    /// Takes a launch, or a copy or a fill on the device.
    #[must_use]
    pub fn before_launch(&mut self, stream: Scope) -> Option<Scope> {
        if *self.launched_on.get_or_insert(stream) == stream { None } else { self.before_other_call() }
    }

    /// Takes any other call that is not harmless.
    #[must_use]
    pub fn before_other_call(&mut self) -> Option<Scope> {
        (self.settled, self.launched_on) = (None, None);
        self.owed.take()
    }

    /// Keeps every wait from now on.
    #[must_use]
    pub fn keep_all(&mut self) -> Option<Scope> {
        self.keeps_all = true;
        self.before_other_call()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Scope = Scope { context: 1, stream: None };
    const A: Scope = Scope { context: 1, stream: Some(10) };
    const B: Scope = Scope { context: 1, stream: Some(20) };
    const ELSEWHERE: Scope = Scope { context: 2, stream: Some(30) };

    fn after(wait: Scope, launches: &[Scope]) -> Waits {
        let mut waits = Waits::NEW;
        waits.waited(wait);
        launches.iter().for_each(|stream| assert_eq!(waits.before_launch(*stream), None));
        waits
    }

    #[test]
    fn only_a_wait_for_launches_on_one_stream_is_put_off() {
        assert!(
            after(ALL, &[A, A]).puts_off(ALL) && after(ALL, &[A]).puts_off(A) && after(A, &[A]).puts_off(A)
        );
        assert!(!after(ALL, &[A, B]).puts_off(ALL) && !after(ALL, &[A, B, A]).puts_off(A));
        assert!(!after(A, &[A]).puts_off(ALL) && !after(ALL, &[A]).puts_off(B));
        assert!(!after(ALL, &[ELSEWHERE]).puts_off(ALL) && !after(ALL, &[]).puts_off(ALL));
        let mut fresh = Waits::NEW;
        assert!(fresh.before_launch(A).is_none() && !fresh.puts_off(ALL));
    }

    #[test]
    fn it_is_made_up_for_once_before_anything_else() {
        let ends: [fn(&mut Waits) -> Option<Scope>; 3] =
            [Waits::before_other_call, Waits::keep_all, |waits| waits.before_launch(B)];
        for end in ends {
            let mut waits = after(ALL, &[A]);
            assert!(waits.puts_off(ALL) && waits.before_launch(A).is_none());
            assert_eq!(end(&mut waits), Some(A));
            assert!(waits.before_launch(A).is_none() && !waits.puts_off(ALL));
            assert_eq!(waits.before_other_call(), None);
        }
    }

    #[test]
    fn keeping_all_is_for_good() {
        let mut waits = Waits::NEW;
        assert_eq!(waits.keep_all(), None);
        waits.waited(ALL);
        assert!(waits.before_launch(A).is_none() && !waits.puts_off(ALL));
    }
}
