//! What a program's past says about holding its launches: when to stand aside, and how long chunks should be.

use crate::COSTS;
use crate::cache::creation_cost;

/// A time on any steady clock, or a length of time.
pub type Nanoseconds = u64;

/// The least length of the first chunks, and of the longest. Past that a replay's gap is under 0.5% of its time.
const FIRST_LENGTH: usize = 16;
const LAST_LENGTH: usize = 256;

/// Chunks grow only while the host would take less than this to fill one.
const MOST_FILLING_TIME: Nanoseconds = 200_000;
/// A host that takes longer than this for each launch keeps the GPU waiting while it fills a chunk.
const SLOW_PACE: Nanoseconds = 2_000;
/// A host that takes longer than a plain launch for each of its own gains if another thread calls the driver for it.
const POSTING_PACE: Nanoseconds = (1000.0 * COSTS.plain_launch) as Nanoseconds;
/// With a host this slow, chunks are short: it must send the last one itself at a cut, and then wait for it to run.
const VERY_SLOW_PACE: Nanoseconds = 12_000;
const SHORT_LENGTH: usize = 8;
/// After a wait the GPU is idle, so a slow host's first pieces end after this many launches.
const FIRST_PIECES: [u64; 2] = [2, 8];

/// If the host is away for longer than this for each launch of a stretch, as it is when it waits for long kernels,
/// graphs could save only a few percent, and holding a launch could lose as much.
const LONG_KERNEL: Nanoseconds = 50_000;
/// Stretches in a row that gain nothing, before the next one starts plainly.
const PATIENCE: u32 = 3;
/// Once this many long kernels are queued, holding more cannot leave the GPU idle.
const MOST_LEAD: u64 = 64;

/// A fast host that pauses after fewer launches than this may be polling for them, and then loses more to the timer
/// than graphs save.
const SHORT_BURST: u64 = 32;
/// Such a host's launches go out at once, this many the first time, and twice as many each further time.
const FIRST_REST: u64 = 512;
const LONGEST_REST: u64 = 1 << 16;

/// Pieces in a row that were never seen before, before launches are only watched.
const MOST_NEW_PIECES: u32 = 8;
/// Even watching costs a few percent. After each run of this many new pieces it rests, for some launches for each.
const NEW_PIECES_BEFORE_REST: u32 = 128;
const REST_FOR_A_NEW_PIECE: u64 = 64;

/// The best length of batches that are captured one by one, for a loop whose number of launches is known. Past 100,
/// the driver takes longer for each node that it captures and updates.
pub fn batch_length(launches: u64) -> u64 {
    let best = (launches as f64 * (COSTS.replay_launch + COSTS.replay_gap) / COSTS.create_node).sqrt();
    (best as u64).clamp(FIRST_LENGTH as u64, 100)
}

/// The length of batches. A loop is assumed to run about as long again as it has so far, so the length doubles once
/// half of the replays so far have cost as much as graphs of twice the size would.
#[derive(Clone, Debug)]
pub(crate) struct Growth {
    length: usize,
    replays: u64,
    nodes_built: usize,
    /// The nodes of graphs of this length that the shorter batches have paid for.
    nodes_paid_for: usize,
}

impl Default for Growth {
    fn default() -> Self {
        Self { length: FIRST_LENGTH, replays: 0, nodes_built: 0, nodes_paid_for: 0 }
    }
}

impl Growth {
    /// The least number of launches in a batch.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Counts a graph that was built.
    pub fn built(&mut self, nodes: usize) {
        self.nodes_built += nodes;
    }

    /// Counts the replay of a whole batch, and lengthens batches if that pays.
    pub fn replayed(&mut self) {
        self.replays += 1;
        let saved = self.replays as f64 / 2.0 * (COSTS.replay_launch + COSTS.replay_gap);
        let nodes = 2 * self.nodes_built.max(self.length);
        if self.length < LAST_LENGTH && saved >= creation_cost(nodes) {
            *self = Self { length: 2 * self.length, replays: 0, nodes_built: 0, nodes_paid_for: nodes };
        }
    }

    /// Whether a graph of so many nodes may be built at first sight. Its length may be rounded up to whole periods.
    pub fn has_paid_for(&self, nodes: usize) -> bool {
        nodes >= self.length && self.nodes_built + self.length <= self.nodes_paid_for
    }
}

/// A stretch that has ended.
#[derive(Clone, Copy)]
struct Ended {
    launches: u64,
    at: Nanoseconds,
}

pub(crate) struct Habits {
    pub growth: Growth,
    /// The usual time from one held launch to the next.
    pace: Nanoseconds,
    pub is_slow: bool,
    is_very_slow: bool,
    /// The launches of the open stretch.
    position: u64,
    follows_wait: bool,
    last: Option<Ended>,
    /// How many stretches in a row gained nothing, and the length of the longest.
    fruitless: (u32, u64),
    new_pieces: u32,
    /// The launches since the timer last sent any, and how many short bursts there have been in a row.
    burst: u64,
    short_bursts: u32,
    /// The launches that are still to go out at once, and how many will be after the next short bursts.
    rest: u64,
    next_rest: u64,
}

impl Default for Habits {
    fn default() -> Self {
        Self {
            growth: Growth::default(),
            pace: 0,
            is_slow: false,
            is_very_slow: false,
            position: 0,
            follows_wait: false,
            last: None,
            fruitless: (0, 0),
            // Nothing is held until something has repeated.
            new_pieces: MOST_NEW_PIECES,
            burst: 0,
            short_bursts: 0,
            rest: 0,
            next_rest: FIRST_REST,
        }
    }
}

impl Habits {
    /// Counts a launch, and says whether it should go out at once because of what came before it.
    pub fn stands_aside(&mut self, now: impl FnOnce() -> Nanoseconds) -> bool {
        if let Some(Ended { launches, at }) = self.last.take() {
            let gained = launches > 1 && now().saturating_sub(at) <= LONG_KERNEL * launches;
            let (count, longest) = self.fruitless;
            self.fruitless = if gained { (0, 0) } else { (count.saturating_add(1), longest.max(launches)) };
        }
        self.position += 1;
        if self.rest > 0 {
            self.rest -= 1;
            return true;
        }
        self.burst += 1;
        self.fruitless.0 >= PATIENCE && self.position <= self.fruitless.1.min(MOST_LEAD)
    }

    /// Gives the caller at most `most` of the launches that are to go out at once.
    pub fn take_rest(&mut self, most: u64) -> u64 {
        let taken = self.rest.min(most);
        self.rest -= taken;
        taken
    }

    /// The least length of the next chunk.
    pub fn chunk_length(&self) -> usize {
        if self.is_very_slow { SHORT_LENGTH } else { self.growth.length() }
    }

    /// Ends the open stretch, and gives its length.
    pub fn cut(&mut self, is_wait: bool, now: impl FnOnce() -> Nanoseconds) -> u64 {
        let launches = std::mem::take(&mut self.position);
        if launches > 0 {
            // A single launch gains nothing however long it takes, so the clock is not worth reading.
            self.last = Some(Ended { launches, at: if launches > 1 { now() } else { 0 } });
        }
        self.follows_wait = is_wait;
        launches
    }

    /// Takes a pause of the host, in which the timer has sent all that was held.
    pub fn note_pause(&mut self) {
        if std::mem::take(&mut self.burst) >= SHORT_BURST || self.is_slow {
            (self.short_bursts, self.next_rest) = (0, FIRST_REST);
            return;
        }
        self.short_bursts += 1;
        if self.short_bursts == 2 * PATIENCE {
            (self.short_bursts, self.rest) = (0, self.next_rest);
            self.next_rest = LONGEST_REST.min(2 * self.rest);
        }
    }

    /// Takes the time between two launches, in which we sent nothing.
    pub fn note_pace(&mut self, gap: Nanoseconds) {
        // One long gap, such as a time slice lost, must not count for much.
        self.pace = (31 * self.pace + gap.min(4 * self.pace + SLOW_PACE)) / 32;
        // The two limits differ so that a pace near one does not keep changing the pieces.
        self.is_slow = self.pace > if self.is_slow { SLOW_PACE / 2 } else { SLOW_PACE };
        self.is_very_slow = self.pace > if self.is_very_slow { VERY_SLOW_PACE / 2 } else { VERY_SLOW_PACE };
    }

    /// Whether the piece should end here, to give an idle GPU something to do.
    pub fn feeds_idle_gpu(&self) -> bool {
        self.is_slow && self.follows_wait && FIRST_PIECES.contains(&self.position)
    }

    pub fn gains_by_posting(&self) -> bool {
        self.pace > POSTING_PACE
    }

    pub fn may_grow(&self) -> bool {
        self.pace * 2 * self.growth.length() as u64 <= MOST_FILLING_TIME
    }

    /// Whether work has lately repeated, so that holding it may pay.
    pub fn repeats(&self) -> bool {
        self.new_pieces < MOST_NEW_PIECES
    }

    /// Takes a piece that has ended. Nothing is held.
    pub fn note_piece(&mut self, is_new: bool) {
        self.new_pieces = if is_new { self.new_pieces.saturating_add(1) } else { 0 };
        if is_new && self.new_pieces.is_multiple_of(NEW_PIECES_BEFORE_REST) {
            self.rest = LONGEST_REST.min(REST_FOR_A_NEW_PIECE * u64::from(self.new_pieces));
        }
    }
}
