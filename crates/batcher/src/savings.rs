//! The time that graphs which were not built would have saved.

use crate::hash::FastMap;

/// The most pieces that are remembered.
const MOST_ENTRIES: usize = 16_384;

/// Microseconds, by the hash of a piece. The clock counts launches.
pub(crate) struct Savings {
    /// Each with when it last changed.
    entries: FastMap<u64, (f64, u64)>,
    /// A piece that has been away for longer starts afresh: its graph would take memory, and save next to nothing.
    memory: u64,
}

impl Savings {
    pub fn new(memory: u64) -> Self {
        Self { entries: FastMap::default(), memory }
    }

    /// Adds to a piece's savings. It gives their sum, unless the piece was not known.
    pub fn add(&mut self, key: u64, time: f64, now: u64) -> Option<f64> {
        let known = self.entries.get(&key).filter(|(_, last)| now - last <= self.memory);
        let sum = known.map(|(before, _)| before + time);
        self.set(key, sum.unwrap_or(time), now);
        sum
    }

    pub fn set(&mut self, key: u64, time: f64, now: u64) {
        if self.entries.len() >= MOST_ENTRIES {
            self.entries.clear();
        }
        self.entries.insert(key, (time, now));
    }

    pub fn remove(&mut self, key: u64) {
        self.entries.remove(&key);
    }
}
