//! A warp's registers: rows of one 32-bit word for each lane.
//!
//! A 64-bit register is two rows, so a lane's data never leaves its column, and lanes that are
//! in different functions can share one stack of rows. A predicate is a row of 0 or all ones.

use std::array::from_fn;

/// Threads in a warp.
pub const LANES: usize = 32;

/// One word for each lane.
pub type Row = [u32; LANES];

/// A row as it is kept: no vector of it straddles two cache lines.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(64))]
pub struct StoredRow(pub Row);

/// A set of lanes, lane 0 in the lowest bit.
pub type Mask = u32;

/// The lanes of `mask`, in order.
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < LANES).then_some(lane)
    })
}

/// The lowest lane of a mask that is not empty.
pub fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % LANES
}

/// Builds a row. Unlike `from_fn` it is always inlined, and so takes its caller's vector width.
#[inline(always)]
pub fn row_of(word: impl Fn(usize) -> u32) -> Row {
    let mut row = [0; LANES];
    for (lane, slot) in row.iter_mut().enumerate() {
        *slot = word(lane);
    }
    row
}

/// A row whose length the compiler cannot see. A reduction over it stays a loop and is vectorised;
/// over a plain row it is unrolled into scalar code.
#[inline(always)]
pub fn looped(row: &Row) -> &[u32] {
    &row[..std::hint::black_box(LANES)]
}

/// Each lane's bit of a mask.
pub const LANE_BITS: Row = {
    let (mut row, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        row[lane] = 1 << lane;
        lane += 1;
    }
    row
};

/// Each byte of a mask as eight words of 0 or all ones. Were they computed, the compiler would
/// turn a blend into masked stores, which some processors take ten times as long for.
static EXPANDED: [[u32; 8]; 256] = {
    let (mut table, mut index) = ([[0; 8]; 256], 0);
    while index < 256 * 8 {
        table[index / 8][index % 8] = ((index / 8) as u32 >> (index % 8) & 1).wrapping_neg();
        index += 1;
    }
    table
};

/// `chosen` in the lanes of `mask`, and `others` in the rest.
#[inline(always)]
pub fn blend(mask: Mask, chosen: &Row, others: &Row) -> Row {
    let mut row = *others;
    for (part, byte) in mask.to_le_bytes().into_iter().enumerate() {
        for (lane, keep) in (8 * part..).zip(&EXPANDED[usize::from(byte)]) {
            row[lane] ^= (row[lane] ^ chosen[lane]) & keep;
        }
    }
    row
}

/// Marks a row number as one of the program's constants, which all warps share.
const CONSTANT: u32 = 1 << 31;

/// Something to read: a register or a constant.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub low: u32,
    pub high: u32,
}

impl Source {
    /// The program's first constant row holds zeros.
    pub const ZERO: Self = Self::constant(0, 0);

    pub const fn constant(low: u32, high: u32) -> Self {
        Self { low: low | CONSTANT, high: high | CONSTANT }
    }
}

/// Something to write.
#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub row: u32,
    /// Whether the next row holds an upper half.
    pub wide: bool,
}

impl From<Register> for Source {
    fn from(register: Register) -> Self {
        Self { low: register.row, high: if register.wide { register.row + 1 } else { Self::ZERO.high } }
    }
}

/// The rows of one call of a function.
pub struct Registers<'a> {
    pub rows: &'a mut [StoredRow],
    pub constants: &'a [StoredRow],
}

impl Registers<'_> {
    #[inline(always)]
    pub fn row(&self, row: u32) -> &Row {
        let rows = if row & CONSTANT == 0 { &*self.rows } else { self.constants };
        &rows[(row & !CONSTANT) as usize].0
    }

    #[inline(always)]
    pub fn set_row(&mut self, row: u32, mask: Mask, values: &Row) {
        let row = &mut self.rows[row as usize].0;
        if mask == Mask::MAX {
            *row = *values;
        } else {
            *row = blend(mask, values, row);
        }
    }

    /// The lanes in which a predicate is true.
    #[inline(always)]
    pub fn truth(&self, row: u32) -> Mask {
        looped(self.row(row)).iter().zip(&LANE_BITS).fold(0, |mask, (word, bit)| mask | word & bit)
    }

    #[inline(always)]
    pub fn get(&self, source: Source, lane: usize) -> u64 {
        u64::from(self.row(source.low)[lane]) | u64::from(self.row(source.high)[lane]) << 32
    }

    pub fn get_all(&self, source: Source) -> [u64; LANES] {
        from_fn(|lane| self.get(source, lane))
    }

    #[inline(always)]
    pub fn set(&mut self, register: Register, lane: usize, value: u64) {
        self.rows[register.row as usize].0[lane] = value as u32;
        if register.wide {
            self.rows[register.row as usize + 1].0[lane] = (value >> 32) as u32;
        }
    }

    /// Writes unsigned 32-bit values to a register of either width.
    #[inline(always)]
    pub fn set_words(&mut self, register: Register, mask: Mask, values: &Row) {
        self.set_row(register.row, mask, values);
        if register.wide {
            self.set_row(register.row + 1, mask, &[0; LANES]);
        }
    }

    /// Gives all lanes of `mask` one value.
    #[inline(always)]
    pub fn broadcast(&mut self, register: Register, mask: Mask, value: u64) {
        self.set_row(register.row, mask, &[value as u32; LANES]);
        if register.wide {
            self.set_row(register.row + 1, mask, &[(value >> 32) as u32; LANES]);
        }
    }
}

/// A truth value as a predicate register holds it.
pub fn predicate(truth: bool) -> u64 {
    u64::from(truth).wrapping_neg()
}

/// Whether code may be run that was compiled for AVX2 and FMA.
#[cfg(target_arch = "x86_64")]
#[inline]
pub fn has_wide_vectors() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Runs `body`, an always-inlined closure, as a function of its own with the widest vectors at hand.
#[inline(always)]
pub fn vectorised<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_wide_vectors() {
        #[target_feature(enable = "avx2,fma")]
        #[inline(never)]
        fn with_features<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: the processor has both features.
        return unsafe { with_features(body) };
    }
    body()
}
