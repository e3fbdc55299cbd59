//! Sets of addresses.

use std::ops::Range;

/// A set of addresses, as sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub struct RangeSet(Vec<Range<u64>>);

impl RangeSet {
    pub fn new(mut ranges: Vec<Range<u64>>) -> Self {
        merge(&mut ranges);
        Self(ranges)
    }

    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    /// From its first address to its last.
    pub fn hull(&self) -> Range<u64> {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    #[inline]
    fn first_ending_after(&self, address: u64) -> Option<&Range<u64>> {
        self.0.get(self.0.partition_point(|range| range.end <= address))
    }

    #[inline]
    pub fn contains(&self, range: &Range<u64>) -> bool {
        self.first_ending_after(range.start).is_some_and(|r| r.start <= range.start && range.end <= r.end)
    }

    pub fn contains_all(&self, other: &Self) -> bool {
        other.0.iter().all(|range| self.contains(range))
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.first_ending_after(range.start).is_some_and(|r| r.start < range.end)
    }
}

fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| absorb(kept, next));
}

/// Widens `kept` to hold `other`, if they leave no gap.
fn absorb(kept: &mut Range<u64>, other: &Range<u64>) -> bool {
    let touches = other.start <= kept.end && kept.start <= other.end;
    if touches {
        *kept = kept.start.min(other.start)..kept.end.max(other.end);
    }
    touches
}

/// Gathers ranges in any order, in memory proportional to the set that they make.
#[derive(Default)]
pub struct RangeLog {
    ranges: Vec<Range<u64>>,
    merged_length: usize,
}

impl RangeLog {
    pub fn add(&mut self, range: Range<u64>) {
        // Neighbouring threads and instructions mostly continue one of the latest ranges.
        if self.ranges.iter_mut().rev().take(4).any(|kept| absorb(kept, &range)) {
            return;
        }
        self.ranges.push(range);
        if self.ranges.len() > 2 * self.merged_length + 1024 {
            merge(&mut self.ranges);
            self.merged_length = self.ranges.len();
        }
    }

    pub fn append(&mut self, mut other: Self) {
        self.ranges.append(&mut other.ranges);
    }

    pub fn finish(self) -> RangeSet {
        RangeSet::new(self.ranges)
    }
}
