//! Where a capture's private memory goes in the file, and so in every process that loads it.
//!
//! Every address keeps its low 32 bits. Structs are often passed with stale bytes in their padding, so a
//! 32-bit field can sit below the upper half of an old pointer and look like an address. Moving such a
//! word changes only the padding. It also keeps every alignment, and the distances between neighbours.

use std::collections::BTreeSet;
use std::ops::Range;

use graphlaunch_ir::captured::{PAGE, WINDOW};

use super::stored::Span;

/// The pages of private memory, and where each goes.
pub struct Layout {
    /// Whole pages at their present addresses, in order, each with its offset in the file's memory.
    areas: Vec<(Range<u64>, u64)>,
}

impl Layout {
    /// The pages that `ranges` touch, joined and in order.
    pub fn pages(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
        let pages = |range: Range<u64>| range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE);
        let mut ranges: Vec<_> = ranges.into_iter().map(pages).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, area| {
            let joins = next.start <= area.end;
            area.end = if joins { area.end.max(next.end) } else { area.end };
            joins
        });
        ranges
    }

    /// Lays out the pages that `ranges` touch.
    pub fn of(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let ranges = Self::pages(ranges);
        let windows: BTreeSet<u64> =
            ranges.iter().flat_map(|area| area.start / WINDOW..area.end.div_ceil(WINDOW)).collect();
        let offset =
            |address: u64| windows.range(..address / WINDOW).count() as u64 * WINDOW + address % WINDOW;
        Self { areas: ranges.into_iter().map(|area| (area.clone(), offset(area.start))).collect() }
    }

    /// The parts of the file's memory that exist.
    pub fn areas(&self) -> Vec<Span> {
        self.areas.iter().map(|(area, start)| Span { start: *start, bytes: area.end - area.start }).collect()
    }

    /// The offset of an address in, or just behind, one of the ranges.
    pub fn offset(&self, address: u64) -> u64 {
        let (area, start) = &self.areas[self.areas.partition_point(|(area, _)| area.end < address)];
        start + (address - area.start)
    }
}
