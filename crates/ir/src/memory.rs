//! The memory that steps name.

use std::sync::Arc;

use crate::{BufferId, Expr, Program};

/// Consecutive elements of a buffer. An expression that could leave the buffer checks its bounds.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// The buffer.
    pub buffer: BufferId,
    /// The first element.
    pub start: Expr,
    /// The number of elements.
    pub len: Expr,
}

impl Slice {
    /// All of a buffer.
    pub fn whole(program: &Program, buffer: BufferId) -> Self {
        Self { buffer, start: Expr::int(0), len: Expr::int(program[buffer].elements()) }
    }

    /// The bytes of its buffer that it may cover: all of them if it moves.
    pub fn hull(&self, program: &Program) -> std::ops::Range<u64> {
        let buffer = &program[self.buffer];
        let size = buffer.ty.size() as u64;
        match (self.start.count(), self.len.count()) {
            (Some(start), Some(len)) => start * size..(start + len) * size,
            _ => 0..buffer.bytes() as u64,
        }
    }
}

/// What a step may do to some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// It may read.
    pub reads: bool,
    /// It may write.
    pub writes: bool,
}

#[allow(missing_docs)]
impl Access {
    pub const NONE: Self = Self { reads: false, writes: false };
    pub const READ: Self = Self { reads: true, writes: false };
    pub const WRITE: Self = Self { reads: false, writes: true };
    pub const READ_WRITE: Self = Self { reads: true, writes: true };

    /// What either allows.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { reads: self.reads || other.reads, writes: self.writes || other.writes }
    }
}

/// A byte of a slice, as captured work names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// The memory.
    pub slice: Slice,
    /// The bytes from the slice's start.
    pub skip: u64,
    /// A power of two that the slice's address must be a multiple of. Libraries choose their kernels by that.
    pub alignment: u64,
}

impl From<Slice> for Location {
    fn from(slice: Slice) -> Self {
        Self { slice, skip: 0, alignment: 1 }
    }
}

/// An address in captured work.
#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    /// In a buffer, so it follows swaps and rebinding.
    In(Location),
    /// In memory that no buffer stands for.
    Fixed(u64),
}

impl Address {
    /// Its location, if it is in a buffer.
    pub fn location(&self) -> Option<&Location> {
        if let Self::In(location) = self { Some(location) } else { None }
    }

    pub(crate) fn location_mut(&mut self) -> Option<&mut Location> {
        if let Self::In(location) = self { Some(location) } else { None }
    }
}

/// The effects that the user declared for work that the compiler cannot analyse. They are trusted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    /// The memory that it uses.
    pub operands: Vec<(Slice, Access)>,
    /// The numbers that it asks for.
    pub values: Vec<Expr>,
    /// Why it may touch any memory at all, if it may.
    pub unknown: Option<Arc<str>>,
}
