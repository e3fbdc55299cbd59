//! Copies and fills as the driver has them: bytes in rows and layers.
//!
//! `A` is how an address is given: a number in a captured node or a task, an [`Address`](crate::Address) in a step.

/// One side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched<A> {
    /// The first byte.
    pub address: A,
    /// The bytes from one row to the next.
    pub pitch: u64,
    /// The rows from one layer to the next.
    pub rows: u64,
}

/// A copy between ranges that do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PitchedCopy<A> {
    /// The source.
    pub from: Pitched<A>,
    /// The destination.
    pub to: Pitched<A>,
    /// The bytes of a row, the rows and the layers; none is 0.
    pub extent: [u64; 3],
}

impl<A> PitchedCopy<A> {
    /// A copy of consecutive bytes.
    pub fn contiguous(from: A, to: A, bytes: u64) -> Self {
        let side = |address| Pitched { address, pitch: 0, rows: 0 };
        Self { from: side(from), to: side(to), extent: [bytes, 1, 1] }
    }

    /// Whether it is one row.
    pub fn is_contiguous(&self) -> bool {
        self.extent[1..] == [1, 1]
    }

    /// The bytes from the first that it touches on `side` to the last, unless it is empty or that overflows.
    pub fn reach(&self, side: &Pitched<A>) -> Option<u64> {
        reach(self.extent, side.pitch, side.rows)
    }

    /// The same copy between the addresses that `convert` gives.
    pub fn try_map<B, E>(&self, mut convert: impl FnMut(&A) -> Result<B, E>) -> Result<PitchedCopy<B>, E> {
        let mut side = |side: &Pitched<A>| {
            Ok(Pitched { address: convert(&side.address)?, pitch: side.pitch, rows: side.rows })
        };
        Ok(PitchedCopy { from: side(&self.from)?, to: side(&self.to)?, extent: self.extent })
    }
}

/// Sets rows of elements to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PitchedFill<A> {
    /// The first element, at a multiple of `width`.
    pub to: A,
    /// The bytes from one row to the next.
    pub pitch: u64,
    /// The value, in the low `width` bytes.
    pub value: u32,
    /// The size of an element: 1, 2 or 4.
    pub width: u32,
    /// The elements of a row, and the rows; neither is 0.
    pub extent: [u64; 2],
}

impl<A> PitchedFill<A> {
    /// A fill of `count` consecutive elements.
    pub fn contiguous(to: A, value: u32, width: u32, count: u64) -> Self {
        Self { to, pitch: 0, value, width, extent: [count, 1] }
    }

    /// Whether it is one row.
    pub fn is_contiguous(&self) -> bool {
        self.extent[1] == 1
    }

    /// The bytes from the first that it touches to the last, unless it is empty or that overflows.
    pub fn reach(&self) -> Option<u64> {
        reach([self.extent[0].checked_mul(self.width.into())?, self.extent[1], 1], self.pitch, 0)
    }

    /// The same fill at another address.
    pub fn at<B>(&self, to: B) -> PitchedFill<B> {
        PitchedFill { to, pitch: self.pitch, value: self.value, width: self.width, extent: self.extent }
    }
}

/// The bytes from the first of `[bytes, rows, layers]` to the last, unless there are none or that overflows.
pub fn reach([bytes, rows, layers]: [u64; 3], pitch: u64, rows_a_layer: u64) -> Option<u64> {
    let last_row = layers.checked_sub(1)?.checked_mul(rows_a_layer)?.checked_add(rows.checked_sub(1)?)?;
    last_row.checked_mul(pitch)?.checked_add(bytes).filter(|_| bytes > 0)
}
