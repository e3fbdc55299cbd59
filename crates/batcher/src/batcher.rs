//! The queue of one stream.

use crate::cache::{Outcome, Sent};
use crate::chunks::Chunker;
use crate::habits::{Habits, Nanoseconds};
use crate::hash::mix;
use crate::work::{Kind, Piece, Works};

/// Held work is due this long after the last launch. The timer's delay and the sending bring that to about 100 µs.
pub const QUIET: Nanoseconds = 70_000;
/// It is due this long after the first, even if launches keep coming.
const OLDEST: Nanoseconds = 1_000_000;

/// Takes a [`Batcher`]'s pieces to a [`crate::Cache`], in order.
pub trait Outlet {
    /// The time.
    fn now(&self) -> Nanoseconds;
    /// Sends the pieces that were posted, and then this one.
    fn send(&mut self, piece: &Piece) -> Sent;
    /// Leaves a piece for another thread to send, and says whether it could. It may put any other piece in its place.
    fn post(&mut self, piece: &mut Piece) -> bool;
}

/// What became of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// The queue has it, or has passed it on.
    Taken,
    /// The caller must launch it now. Nothing is held.
    Direct,
}

/// Takes the launches of one stream, and passes them on in the same order, in pieces that repeat if they do.
///
/// For each launch, call [`Self::stands_aside`]. Unless that is true, call [`Self::offer`] or [`Self::pass`].
/// Before making a launch or any other call itself, the caller must also send the pieces that were posted.
#[derive(Default)]
pub struct Batcher {
    /// The open piece.
    piece: Piece,
    first_held: Nanoseconds,
    last_held: Nanoseconds,
    chunker: Chunker,
    habits: Habits,
}

impl Batcher {
    /// Takes a launch, and says whether the caller should make it now without looking at it. Nothing is then held.
    pub fn stands_aside(&mut self, outlet: &impl Outlet) -> bool {
        self.habits.stands_aside(|| outlet.now())
    }

    /// After a launch that it stood aside for: how many more, up to `most`, the caller may make without asking.
    pub fn take_rest(&mut self, most: u64) -> u64 {
        self.habits.take_rest(most)
    }

    /// Whether [`Self::offer`] would take a launch.
    pub fn is_holding(&self) -> bool {
        self.habits.repeats()
    }

    /// Offers a launch that is known to be valid. If it is taken, `write` fills in its `words`.
    pub fn offer(
        &mut self,
        kind: Kind,
        words: usize,
        write: impl FnOnce(&mut [u64]),
        outlet: &mut impl Outlet,
    ) -> Verdict {
        let (mut content, mut verdict) = (u64::from(kind.0), Verdict::Direct);
        if self.is_holding() {
            let now = outlet.now();
            if self.held().is_empty() {
                self.first_held = now;
            } else {
                self.habits.note_pace(now.saturating_sub(self.last_held));
            }
            self.last_held = now;
            let words = self.piece.works.push(kind, words, write);
            content = words.iter().fold(mix(0, content), |hash, word| mix(hash, *word));
            verdict = Verdict::Taken;
        }
        self.piece.count(kind, content);
        if self.chunker.ends_with(kind, content, self.habits.chunk_length()) {
            self.end_chunk(outlet);
        } else if self.habits.feeds_idle_gpu() {
            self.send_piece(outlet);
        }
        verdict
    }

    /// Makes way for a launch that cannot be held, which the caller then makes.
    pub fn pass(&mut self, outlet: &mut impl Outlet) {
        self.send_piece(outlet);
        self.chunker.restart();
    }

    /// Sends what is held before another call, and gives the length of the stretch that this ends.
    pub fn cut(&mut self, is_wait: bool, outlet: &mut impl Outlet) -> u64 {
        self.pass(outlet);
        self.habits.cut(is_wait, || outlet.now())
    }

    /// When the timer must call [`Self::send_after_pause`], if anything is held.
    pub fn due(&self) -> Option<Nanoseconds> {
        (!self.held().is_empty()).then(|| (self.last_held + QUIET).min(self.first_held + OLDEST))
    }

    /// Sends what is held. The chunk goes on, so the time at which this is called does not move later chunks.
    pub fn send_held(&mut self, outlet: &mut impl Outlet) {
        if !self.held().is_empty() {
            self.send_piece(outlet);
        }
    }

    /// The same, for the timer, which must then send the pieces that were posted.
    pub fn send_after_pause(&mut self, outlet: &mut impl Outlet) {
        if !self.post_piece(outlet) {
            self.send_held(outlet);
        }
        self.habits.note_pause();
    }

    /// Whether the host launches quickly enough for the GPU's own gaps between kernels to matter.
    pub fn has_fast_host(&self) -> bool {
        !self.habits.is_slow
    }

    /// What is held.
    pub fn held(&self) -> &Works {
        &self.piece.works
    }

    fn end_chunk(&mut self, outlet: &mut impl Outlet) {
        self.piece.is_paid_for = self.habits.growth.has_paid_for(self.piece.length);
        if !self.post_piece(outlet) && self.send_piece(outlet) == Outcome::Replayed && self.habits.may_grow()
        {
            self.habits.growth.replayed();
        }
    }

    fn post_piece(&mut self, outlet: &mut impl Outlet) -> bool {
        let is_posted =
            self.habits.gains_by_posting() && !self.held().is_empty() && outlet.post(&mut self.piece);
        if is_posted {
            self.piece.clear();
            // The host gains whether or not the piece repeats.
            self.habits.note_piece(false);
        }
        is_posted
    }

    fn send_piece(&mut self, outlet: &mut impl Outlet) -> Outcome {
        let mut outcome = Outcome::Plain;
        if self.piece.length > 1 || !self.held().is_empty() {
            let sent = outlet.send(&self.piece);
            outcome = sent.outcome;
            self.habits.growth.built(sent.nodes_built);
        }
        if self.piece.length > 1 {
            self.habits.note_piece(outcome == Outcome::New);
        }
        self.piece.clear();
        outcome
    }
}
