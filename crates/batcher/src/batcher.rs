//! The queue of one stream.

use crate::cache::{Cache, Key, Outcome};
use crate::chunks::Chunker;
use crate::habits::{Habits, Nanoseconds};
use crate::hash::mix;
use crate::tally::Counts;
use crate::work::{Kind, Work, Works};

/// Held work is due this long after the last launch. The timer's own delay brings it to about 100 µs.
const QUIET: Nanoseconds = 90_000;
/// It is due this long after the first, even if launches keep coming.
const OLDEST: Nanoseconds = 1_000_000;

/// Carries out a [`Batcher`]'s decisions on one stream. After a refusal, the work is sent plainly.
pub trait Device {
    /// An executable graph that is one line of nodes.
    type Graph;

    /// The time.
    fn now(&self) -> Nanoseconds;
    /// Launches one piece of work plainly.
    fn send(&mut self, work: Work<'_>);
    /// Makes a graph, unless the driver refuses.
    fn build(&mut self, works: &Works) -> Option<Self::Graph>;
    /// Changes one node for later replays, and says whether the driver agreed.
    fn patch(&mut self, graph: &mut Self::Graph, node: usize, work: Work<'_>) -> bool;
    /// Launches a graph, and says whether the driver agreed.
    fn replay(&mut self, graph: &Self::Graph) -> bool;
    /// Frees a graph. Replays in flight finish.
    fn destroy(&mut self, graph: Self::Graph);
}

/// What became of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// The queue has it, or has sent it.
    Taken,
    /// The caller must launch it now. Nothing is held.
    Direct,
}

/// Takes the launches of one stream, and sends them in the same order, as graphs where that pays.
///
/// For each launch, call [`Self::stands_aside`]. Unless that is true, call [`Self::offer`] or [`Self::pass`].
pub struct Batcher<G> {
    held: Works,
    /// The open piece, which is either held or only watched.
    key: Key,
    length: usize,
    first_held: Nanoseconds,
    last_held: Nanoseconds,
    chunker: Chunker,
    cache: Cache<G>,
    habits: Habits,
    /// What has happened so far.
    pub counts: Counts,
}

impl<G> Default for Batcher<G> {
    fn default() -> Self {
        Self {
            held: Works::default(),
            key: Key::default(),
            length: 0,
            first_held: 0,
            last_held: 0,
            chunker: Chunker::default(),
            cache: Cache::default(),
            habits: Habits::default(),
            counts: Counts::default(),
        }
    }
}

impl<G> Batcher<G> {
    /// Counts a launch, and says whether the caller should make it now without looking at it. Nothing is then held.
    pub fn stands_aside(&mut self, device: &impl Device) -> bool {
        self.counts.launches += 1;
        self.habits.stands_aside(|| device.now())
    }

    /// Whether [`Self::offer`] would take a launch.
    pub fn is_holding(&self) -> bool {
        self.habits.repeats()
    }

    /// Offers a launch that is known to be valid. If it is taken, `write` fills in its `words`.
    pub fn offer<D: Device<Graph = G>>(
        &mut self,
        kind: Kind,
        words: usize,
        write: impl FnOnce(&D, &mut [u64]),
        device: &mut D,
    ) -> Verdict {
        let (mut content, mut verdict) = (u64::from(kind.0), Verdict::Direct);
        if self.is_holding() {
            let now = device.now();
            if self.held.is_empty() {
                self.first_held = now;
            } else {
                self.habits.note_pace(now.saturating_sub(self.last_held));
            }
            self.last_held = now;
            let words = self.held.push(kind, words, |words| write(device, words));
            content = words.iter().fold(mix(0, content), |hash, word| mix(hash, *word));
            verdict = Verdict::Taken;
        }
        self.key = Key { kinds: mix(self.key.kinds, kind.0.into()), content: mix(self.key.content, content) };
        self.length += 1;
        if self.chunker.ends_with(kind, content, self.habits.growth.length()) {
            if self.end_piece(device) == Outcome::Replayed && self.habits.may_grow() {
                self.habits.growth.replayed();
            }
        } else if self.habits.feeds_idle_gpu() {
            self.end_piece(device);
        }
        verdict
    }

    /// Makes way for a launch that cannot be held, which the caller then makes.
    pub fn pass<D: Device<Graph = G>>(&mut self, device: &mut D) {
        self.end_piece(device);
        self.chunker.restart();
    }

    /// Sends what is held before another call, and gives the length of the stretch that this ends.
    pub fn cut<D: Device<Graph = G>>(&mut self, is_wait: bool, device: &mut D) -> u64 {
        self.pass(device);
        self.habits.cut(is_wait, || device.now())
    }

    /// When the timer must call [`Self::send_after_pause`], if anything is held.
    pub fn due(&self) -> Option<Nanoseconds> {
        (!self.held.is_empty()).then(|| (self.last_held + QUIET).min(self.first_held + OLDEST))
    }

    /// Sends what is held. The chunk goes on, so the time at which this is called does not move later chunks.
    pub fn send_held<D: Device<Graph = G>>(&mut self, device: &mut D) {
        if !self.held.is_empty() {
            self.end_piece(device);
        }
    }

    /// The same, for the timer.
    pub fn send_after_pause<D: Device<Graph = G>>(&mut self, device: &mut D) {
        self.send_held(device);
        self.habits.note_pause();
    }

    /// Whether the host launches quickly enough for the GPU's own gaps between kernels to matter.
    pub fn has_fast_host(&self) -> bool {
        !self.habits.is_slow
    }

    /// What is held.
    pub fn held(&self) -> &Works {
        &self.held
    }

    /// Drops the graphs with work of an affected kind, which can no longer be trusted.
    pub fn drop_graphs<D: Device<Graph = G>>(&mut self, is_affected: impl Fn(Kind) -> bool, device: &mut D) {
        self.cache.drop_graphs(is_affected, false, device);
    }

    /// The same, where the device can now build them better. Each is built again when it is next needed.
    pub fn renew_graphs<D: Device<Graph = G>>(&mut self, is_affected: impl Fn(Kind) -> bool, device: &mut D) {
        self.cache.drop_graphs(is_affected, true, device);
    }

    /// Sends what is held and forgets all but the counts, so that the device may give its kinds new meanings.
    pub fn reset<D: Device<Graph = G>>(&mut self, device: &mut D) {
        self.pass(device);
        self.drop_graphs(|_| true, device);
        *self = Self { counts: self.counts, ..Self::default() };
    }

    fn end_piece<D: Device<Graph = G>>(&mut self, device: &mut D) -> Outcome {
        let (key, length) = (std::mem::take(&mut self.key), std::mem::take(&mut self.length));
        let mut outcome = Outcome::Plain;
        if length > 1 {
            if self.held.is_empty() {
                outcome = if self.cache.has_seen(key.kinds, length) { Outcome::Plain } else { Outcome::New };
            } else {
                let nodes = self.cache.nodes();
                outcome = self.cache.replay(&self.held, key, device, &mut self.counts);
                self.habits.growth.built(self.cache.nodes().saturating_sub(nodes));
            }
            self.habits.note_piece(outcome == Outcome::New);
        }
        if outcome != Outcome::Replayed {
            self.held.iter().for_each(|work| device.send(work));
        }
        self.held.clear();
        outcome
    }
}
