//! Zeroed storage that several host threads may use at once.

use std::alloc::{Layout, alloc_zeroed};
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// An atomic integer that storage can be viewed as.
///
/// # Safety
/// Every bit pattern must be valid for it, and its size and alignment must divide 8.
pub unsafe trait Cell {
    fn get(&self) -> u64;
    fn set(&self, value: u64);
    /// Replaces the value in one indivisible step, and gives the old one.
    fn modify(&self, function: impl Fn(u64) -> u64) -> u64;
}

macro_rules! cell {
    ($($atomic:ty: $integer:ty),*) => {$(
        // SAFETY: it is an integer of 1, 2, 4 or 8 bytes.
        unsafe impl Cell for $atomic {
            #[inline(always)]
            fn get(&self) -> u64 {
                self.load(Relaxed).into()
            }
            #[inline(always)]
            fn set(&self, value: u64) {
                self.store(value as $integer, Relaxed);
            }
            fn modify(&self, function: impl Fn(u64) -> u64) -> u64 {
                let (Ok(old) | Err(old)) = self.fetch_update(SeqCst, SeqCst, |old| Some(function(old.into()) as $integer));
                old.into()
            }
        }
    )*};
}

cell!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64);

/// Evaluates `$body` with `$cells` as the storage seen in elements of `$width` bytes.
macro_rules! with_cells {
    ($bytes:expr, $width:expr, |$cells:ident| $body:expr) => {
        match $width {
            1 => {
                let $cells = $bytes.cells::<std::sync::atomic::AtomicU8>();
                $body
            }
            2 => {
                let $cells = $bytes.cells::<std::sync::atomic::AtomicU16>();
                $body
            }
            4 => {
                let $cells = $bytes.cells::<std::sync::atomic::AtomicU32>();
                $body
            }
            _ => {
                let $cells = $bytes.cells::<std::sync::atomic::AtomicU64>();
                $body
            }
        }
    };
}
pub(crate) use with_cells;

/// Words on the heap, or in memory that belongs to someone else.
struct Words {
    words: NonNull<[AtomicU64]>,
    is_boxed: bool,
}

// SAFETY: it stands for a box or a shared slice of atomics, either of which any thread may have.
unsafe impl Send for Words {}
// SAFETY: as above.
unsafe impl Sync for Words {}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the words are ours, or were lent for as long as this lives.
        unsafe { self.words.as_ref() }
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        if self.is_boxed {
            // SAFETY: `Bytes::boxed` leaked this box.
            drop(unsafe { Box::from_raw(self.words.as_ptr()) });
        }
    }
}

/// A run of bytes, rounded up to whole 8-byte words.
pub struct Bytes(Words);

impl Default for Bytes {
    fn default() -> Self {
        Self::boxed(Box::default())
    }
}

impl Bytes {
    fn boxed(words: Box<[AtomicU64]>) -> Self {
        Self(Words { words: Box::leak(words).into(), is_boxed: true })
    }

    /// # Safety
    /// `start` must be aligned to 8, and `length` bytes from there, rounded up to whole words, must stay
    /// readable and writable for as long as the result lives.
    pub unsafe fn borrowed(start: NonNull<u8>, length: usize) -> Self {
        Self(Words {
            words: NonNull::slice_from_raw_parts(start.cast(), length.div_ceil(8)),
            is_boxed: false,
        })
    }

    /// For sizes that a limit keeps small.
    pub fn new(length: usize) -> Self {
        Self::boxed((0..length.div_ceil(8)).map(|_| AtomicU64::new(0)).collect())
    }

    /// `None` if the host has not that much memory. Pages cost nothing until they are touched.
    pub fn try_new(length: usize) -> Option<Self> {
        let words = length.div_ceil(8).max(1);
        let layout = Layout::array::<AtomicU64>(words).ok()?;
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc_zeroed(layout) }.cast::<AtomicU64>();
        // SAFETY: the global allocator gave it with this slice's layout, and zeros are valid atomics.
        (!start.is_null())
            .then(|| Self::boxed(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, words)) }))
    }

    pub fn capacity(&self) -> usize {
        self.0.len() * 8
    }

    #[inline(always)]
    pub fn cells<C: Cell>(&self) -> &[C] {
        // SAFETY: by the contract of `Cell`, the same bytes are a whole number of aligned, valid `C`.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.capacity() / size_of::<C>()) }
    }

    /// The value of `width` bytes at an offset that is a multiple of it.
    #[inline(always)]
    pub fn get(&self, offset: usize, width: usize) -> u64 {
        with_cells!(self, width, |cells| cells[offset / size_of_val(&cells[0])].get())
    }

    #[inline(always)]
    pub fn set(&self, offset: usize, width: usize, value: u64) {
        with_cells!(self, width, |cells| cells[offset / size_of_val(&cells[0])].set(value));
    }

    /// Sets each element of `width` bytes in `range`.
    pub fn fill(&self, range: Range<usize>, width: usize, value: u64) {
        let by_words = width == 1 && (range.start | range.end).is_multiple_of(8);
        let (width, value) =
            if by_words { (8, u64::from_le_bytes([value as u8; 8])) } else { (width, value) };
        with_cells!(self, width, |cells| cells[range.start / width..range.end / width]
            .iter()
            .for_each(|c| c.set(value)));
    }

    pub fn copy_from(&self, offset: usize, source: &Self, range: Range<usize>) {
        let width = 1 << (offset | range.start | range.end | 8).trailing_zeros();
        for done in (0..range.len()).step_by(width) {
            self.set(offset + done, width, source.get(range.start + done, width));
        }
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let whole = if offset.is_multiple_of(8) { into.len() / 8 * 8 } else { 0 };
        let (words, rest) = into.split_at_mut(whole);
        for (chunk, word) in words.chunks_exact_mut(8).zip(&self.0[offset / 8..]) {
            chunk.copy_from_slice(&word.get().to_le_bytes());
        }
        for (byte, cell) in rest.iter_mut().zip(&self.cells::<AtomicU8>()[offset + whole..]) {
            *byte = cell.get() as u8;
        }
    }

    pub fn write(&self, offset: usize, from: &[u8]) {
        let (words, rest) = if offset.is_multiple_of(8) { from.as_chunks() } else { (&[][..], from) };
        for (&chunk, word) in words.iter().zip(&self.0[offset / 8..]) {
            word.set(u64::from_le_bytes(chunk));
        }
        for (&byte, cell) in rest.iter().zip(&self.cells::<AtomicU8>()[offset + 8 * words.len()..]) {
            cell.set(byte.into());
        }
    }
}
