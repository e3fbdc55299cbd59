//! The addresses that the lanes of one access use, and the loops that move their data.
//!
//! Each loop is a small function of its own: inlined into the checks, they compile badly.

use std::ops::Range;

use crate::memory::Cell;
use crate::program::Access;
use crate::registers::{
    LANE_BITS, LANES, Mask, Register, Registers, Row, StoredRow, blend, first_lane, lanes, looped, row_of,
    vectorised,
};
use crate::types::Type;

#[derive(Default)]
pub struct Group {
    pub mask: Mask,
    /// From the first byte that any lane touches to the last.
    pub span: Range<u64>,
    pub is_aligned: bool,
    /// Each lane's distance from the span's start. Lanes outside the mask repeat one inside it.
    offsets: StoredRow,
    /// No offset is above this, which lets the loops check their bounds once.
    greatest: u32,
}

impl Group {
    /// Takes the addresses of the lanes of `mask`. Fails if they are far apart.
    #[inline(always)]
    pub fn measure(&mut self, access: &Access, registers: &Registers, mask: Mask) -> bool {
        let (mut low, mut high) = (registers.row(access.base.low), registers.row(access.base.high));
        let filled;
        if mask != Mask::MAX {
            filled = [low, high].map(|row| {
                vectorised(
                    #[inline(always)]
                    || blend(mask, row, &[row[first_lane(mask)]; LANES]),
                )
            });
            (low, high) = (&filled[0], &filled[1]);
        }
        let [least, greatest, low_changes, high_changes] = vectorised(
            #[inline(always)]
            || survey(low, high, &mut self.offsets.0),
        );
        let start = match access.window {
            Some(window) => window | u64::from(least.wrapping_add(access.offset as u32)),
            None => (u64::from(high[0]) << 32 | u64::from(least)).wrapping_add_signed(access.offset),
        };
        (self.mask, self.greatest) = (mask, greatest - least);
        self.span = start..start.saturating_add(u64::from(self.greatest) + access.size as u64);
        self.is_aligned = (start as u32 | low_changes) as usize & (access.size - 1) == 0;
        access.window.is_some() || high_changes == 0
    }

    /// Moves each lane to its own copy of the span, `stride` bytes after the previous lane's.
    pub fn spread(&mut self, stride: usize) {
        let stride = stride as u32;
        self.greatest = self.greatest.saturating_add(stride * (LANES as u32 - 1));
        self.offsets.0 = row_of(|lane| self.offsets.0[lane].saturating_add(lane as u32 * stride));
    }

    /// A lane's cell, if the span starts at byte `start` of `cells`.
    pub fn cell<'c, C: Cell>(&self, cells: &'c [C], start: usize, lane: usize) -> &'c C {
        &cells[(start + self.offsets.0[lane] as usize) / size_of::<C>()]
    }

    /// Like [`Self::cell`], for all lanes with one check of the bounds.
    #[inline(always)]
    fn cells<'c, C: Cell>(&self, cells: &'c [C], start: usize) -> impl Fn(usize) -> &'c C {
        let cells = &cells[start / size_of::<C>()..][..=self.greatest as usize / size_of::<C>()];
        // SAFETY: no offset is above `greatest`, whose cell is the slice's last.
        move |lane| unsafe { cells.get_unchecked(self.offsets.0[lane] as usize / size_of::<C>()) }
    }

    #[inline(never)]
    pub fn gather<C: Cell>(
        &self,
        cells: &[C],
        start: usize,
        ty: Type,
        result: Register,
        registers: &mut Registers,
    ) {
        let cell = self.cells(cells, start);
        let row = result.row as usize;
        if self.mask == Mask::MAX && size_of::<C>() == 4 && !result.wide {
            registers.rows[row]
                .0
                .iter_mut()
                .enumerate()
                .for_each(|(lane, word)| *word = cell(lane).get() as u32);
        } else if result.wide {
            let [low, high] = &mut registers.rows[row..row + 2] else { return };
            for lane in lanes(self.mask) {
                let value = ty.extend(cell(lane).get());
                (low.0[lane], high.0[lane]) = (value as u32, (value >> 32) as u32);
            }
        } else {
            let words = &mut registers.rows[row].0;
            lanes(self.mask).for_each(|lane| words[lane] = ty.extend(cell(lane).get()) as u32);
        }
    }

    #[inline(never)]
    pub fn scatter<C: Cell>(&self, cells: &[C], start: usize, [low, high]: [&Row; 2]) {
        let cell = self.cells(cells, start);
        let store = |lane: usize| cell(lane).set(u64::from(low[lane]) | u64::from(high[lane]) << 32);
        if self.mask == Mask::MAX { (0..LANES).for_each(store) } else { lanes(self.mask).for_each(store) }
    }

    /// Whether any lane's cell is not zero.
    #[inline(never)]
    pub fn any_set<C: Cell>(&self, cells: &[C], start: usize) -> bool {
        let cell = self.cells(cells, start);
        (0..LANES).fold(0, |any, lane| any | cell(lane).get()) != 0
    }

    /// Visits the bytes touched, as one range for each run of lanes that leaves no gap.
    #[inline(never)]
    pub fn for_each_run(&self, size: usize, mut visit: impl FnMut(Range<u64>)) {
        let offsets = &self.offsets.0;
        let ends = vectorised(
            #[inline(always)]
            || {
                let next = row_of(|lane| offsets[(lane + 1) % LANES]);
                let steps =
                    looped(offsets).iter().zip(&next).map(|(&offset, next)| next.wrapping_sub(offset));
                steps.zip(&LANE_BITS).fold(1 << (LANES - 1), |ends, (step, &bit)| {
                    ends | if step > size as u32 { bit } else { 0 }
                })
            },
        );
        let address = |lane: usize| self.span.start + u64::from(offsets[lane]);
        let mut first = 0;
        for last in lanes(ends) {
            visit(address(first)..address(last) + size as u64);
            first = last + 1;
        }
    }
}

/// Fills in `offsets`. Gives the least and greatest low word, and the bits in which the low and
/// the high words are not all alike.
#[inline(always)]
fn survey(low: &Row, high: &Row, offsets: &mut Row) -> [u32; 4] {
    let (mut least, mut greatest, mut low_changes, mut high_changes) = (u32::MAX, 0, 0, 0);
    for (&low_word, &high_word) in looped(low).iter().zip(high) {
        (least, greatest) = (least.min(low_word), greatest.max(low_word));
        low_changes |= low_word ^ low[0];
        high_changes |= high_word ^ high[0];
    }
    *offsets = row_of(|lane| low[lane].wrapping_sub(least));
    [least, greatest, low_changes, high_changes]
}
