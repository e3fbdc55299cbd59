//! Swaps that move no data.

use std::collections::BTreeMap;

use crate::BufferId;

/// The effect of swaps that moved no data: which buffer's memory now holds each buffer's contents.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Renaming(BTreeMap<BufferId, BufferId>);

impl Renaming {
    /// The buffer whose memory holds `buffer`.
    pub fn holder(&self, buffer: BufferId) -> BufferId {
        self.0.get(&buffer).copied().unwrap_or(buffer)
    }

    /// Each buffer whose contents are not in its own memory, with the buffer whose memory holds them.
    pub fn displaced(&self) -> impl Iterator<Item = (BufferId, BufferId)> + '_ {
        self.0.iter().map(|(buffer, holder)| (*buffer, *holder))
    }

    /// Whether every buffer is in its own memory.
    pub fn is_identity(&self) -> bool {
        self.0.is_empty()
    }

    /// Records that `holder`'s memory holds `buffer`. The caller keeps the whole a permutation.
    pub fn set(&mut self, buffer: BufferId, holder: BufferId) {
        if buffer == holder {
            self.0.remove(&buffer);
        } else {
            self.0.insert(buffer, holder);
        }
    }

    /// Adds a swap.
    pub fn swap(&mut self, one: BufferId, other: BufferId) {
        let holders = (self.holder(one), self.holder(other));
        self.set(one, holders.1);
        self.set(other, holders.0);
    }

    /// Adds the swaps of `later`.
    pub fn then(&mut self, later: &Self) {
        let moved: Vec<_> = later.displaced().map(|(buffer, holder)| (buffer, self.holder(holder))).collect();
        for (buffer, holder) in moved {
            self.set(buffer, holder);
        }
    }

    /// The swaps of `times` repetitions.
    pub fn repeated(&self, mut times: u64) -> Self {
        let (mut total, mut power) = (Self::default(), self.clone());
        while times > 0 {
            if times % 2 == 1 {
                total.then(&power);
            }
            power.then(&power.clone());
            times /= 2;
        }
        total
    }

    /// Returns to the identity, and gives the pairs of memories to exchange, in order, to get there.
    pub fn settle(&mut self) -> Vec<(BufferId, BufferId)> {
        let mut exchanges = Vec::new();
        // Along a cycle, each exchange puts one buffer back in its own memory, and moves the displaced contents
        // to the next.
        while let Some((first, mut holder)) = self.0.pop_first() {
            let mut buffer = first;
            while holder != first {
                exchanges.push((buffer, holder));
                buffer = holder;
                holder = self.0.remove(&buffer).unwrap_or(first);
            }
        }
        exchanges
    }

    /// The number of repetitions after which every buffer is back, capped at `u32::MAX`.
    pub fn period(&self) -> u64 {
        let mut left = self.0.clone();
        let mut period = 1;
        while let Some((_, mut holder)) = left.pop_first() {
            let mut length = 1;
            while let Some(next) = left.remove(&holder) {
                (holder, length) = (next, length + 1);
            }
            period = crate::common_period(period, length);
        }
        period
    }
}

#[cfg(test)]
mod tests {
    use cranelift_entity::EntityRef;

    use super::*;

    #[test]
    fn settling_moves_each_buffer_to_where_real_swaps_would() {
        let swaps = [(0, 1), (1, 2), (3, 4), (0, 5), (2, 0), (4, 1), (0, 1)];
        for count in 0..=swaps.len() {
            let (mut moved, mut renamed, mut renaming) =
                ([0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], Renaming::default());
            for &(one, other) in &swaps[..count] {
                moved.swap(one as usize, other as usize);
                renaming.swap(BufferId::from_u32(one), BufferId::from_u32(other));
            }
            renaming.settle().iter().for_each(|(one, other)| renamed.swap(one.index(), other.index()));
            assert_eq!(renamed, moved);
            assert!(renaming.is_identity());
        }
    }

    #[test]
    fn the_period_is_the_least_common_multiple_of_the_cycles() {
        let mut pass = Renaming::default();
        for (one, other) in [(0, 1), (2, 3), (3, 4)] {
            pass.swap(BufferId::from_u32(one), BufferId::from_u32(other));
        }
        assert_eq!(pass.period(), 6);
        let mut total = Renaming::default();
        let returns: Vec<bool> = (0..6)
            .map(|_| {
                total.then(&pass);
                total.is_identity()
            })
            .collect();
        assert_eq!(returns, [false, false, false, false, false, true]);
    }
}
