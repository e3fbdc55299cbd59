//! What a register may hold, as far as addresses go, and what arithmetic makes of that.
//!
//! A value is a set of alternatives, and an operation is applied to every combination of them. Sums count
//! addresses with their signs, so only a sum with one address left over is a pointer: neither `a + b` nor `a +
//! (raw - a)` is taken for one.

use std::collections::BTreeSet;

/// Why the analysis gives up, to be followed by the place.
pub type Reason = &'static str;

const COMPUTED: Reason = "it computes with an address in a way that cannot be followed";
const COMPARED: Reason = "it makes a choice that depends on where a buffer lies";

/// Masks and tests below this see only the alignment of a buffer.
const ALIGNMENT: i64 = 256;

/// A pointer keeps this many exact offsets into one thing; a loop would add more for ever.
const MAX_OFFSETS: usize = 4;

/// What an address points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// One of the launch's buffers.
    Buffer(usize),
    /// A global or constant variable.
    Variable(usize),
    /// A parameter or local variable, whose contents are followed.
    Private(usize),
    /// Shared memory, by a generic address.
    Shared,
}

/// One thing that a value may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    /// An immediate operand. Registers keep only its class.
    Constant(i64),
    /// Zero or undefined; beside a pointer, also null plus an offset. Using it as an address faults.
    Null,
    /// A number that is narrow or was scaled like an index: added to null, it makes no address.
    Offset,
    /// Any number, a raw address included.
    Integer,
    /// An address, with its offset in bytes if that is known.
    Pointer(Origin, Option<i64>),
    /// A number minus an address.
    Negated(Origin),
    /// A number made from the distance between this origin and another, which has a term too.
    Difference(Origin),
    /// The lower 32 bits of an address.
    Low(Origin),
    /// The upper 32 bits of an address.
    High(Origin),
    /// Addresses combined so that low bits came only from low bits: good for an alignment test.
    Mixed,
}

use Term::{Constant, Difference, High, Integer, Low, Mixed, Negated, Null, Offset, Pointer};

impl Term {
    /// The term, with a constant replaced by its class.
    pub fn class(self) -> Self {
        match self {
            Constant(0) => Null,
            Constant(c) if c.unsigned_abs() <= u32::MAX.into() => Offset,
            Constant(_) => Integer,
            _ => self,
        }
    }

    fn is_number(self) -> bool {
        matches!(self, Constant(_) | Null | Offset | Integer)
    }

    /// Whether it may change when a buffer moves.
    fn moves(self) -> bool {
        match self {
            Pointer(origin, _) | Negated(origin) | Difference(origin) | Low(origin) | High(origin) => {
                matches!(origin, Origin::Buffer(_))
            }
            _ => self == Mixed,
        }
    }

    fn negated(self) -> Result<Self, Reason> {
        match self {
            Constant(c) => Ok(Constant(c.wrapping_neg())),
            Null => Ok(Null),
            Pointer(origin, _) => Ok(Negated(origin)),
            Negated(origin) => Ok(Pointer(origin, None)),
            _ => self.mixed(),
        }
    }

    /// What is left after an operation that moves no bit downwards.
    fn mixed(self) -> Result<Self, Reason> {
        match self {
            High(_) => Err(COMPUTED),
            Pointer(..) | Negated(_) | Low(_) => Ok(Mixed),
            Null | Constant(0) => Ok(Offset),
            _ => Ok(self.class()),
        }
    }
}

/// An operation on one value.
#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Copy,
    Negate,
    /// Keeps this many of the low bytes.
    Truncate(u64),
    HighHalf,
    /// From a generic address to one within shared memory.
    ToShared,
    /// Any other arithmetic. It gives only what the result inherits; the number itself is apart.
    Opaque,
}

/// An operation on two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    And,
    Or,
    Xor,
    /// Joins a low and a high half.
    Pack,
}

/// Everything that a register or a piece of private memory may hold.
#[derive(Clone, Debug, Default)]
pub struct Value {
    terms: BTreeSet<Term>,
    /// Whether it was computed from the alignment of a buffer.
    alignment: bool,
}

impl From<Term> for Value {
    fn from(term: Term) -> Self {
        Self { terms: BTreeSet::from([term]), alignment: false }
    }
}

impl Value {
    pub fn terms(&self) -> impl ExactSizeIterator<Item = Term> {
        self.terms.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn has_pointer(&self) -> bool {
        self.terms().any(|term| matches!(term, Pointer(..)))
    }

    /// Whether it may change when a buffer moves to another place of the same alignment.
    pub fn moves(&self) -> bool {
        self.terms().any(Term::moves)
    }

    /// Whether it can go where it is no longer followed. The plain address of a variable can: it
    /// never changes, and whoever loads it back cannot use it without becoming unknown.
    pub fn may_escape(&self) -> bool {
        let harmless = |term: Term| term.is_number() || matches!(term, Pointer(..)) && !term.moves();
        !self.alignment && self.terms().all(harmless)
    }

    /// Adds the alternatives of `other`, and says whether any was new.
    pub fn include(&mut self, other: &Self) -> bool {
        let mut grew = other.alignment && !self.alignment;
        self.alignment |= other.alignment;
        for term in other.terms() {
            grew |= self.insert(term.class());
        }
        grew
    }

    fn insert(&mut self, term: Term) -> bool {
        let Pointer(origin, offset) = term else { return self.terms.insert(term) };
        let anywhere = Pointer(origin, None);
        if self.terms.contains(&anywhere) || self.terms.contains(&term) {
            return false;
        }
        let exact: Vec<_> = self.terms.range(anywhere..=Pointer(origin, Some(i64::MAX))).copied().collect();
        if offset.is_some() && exact.len() < MAX_OFFSETS {
            return self.terms.insert(term);
        }
        for term in &exact {
            self.terms.remove(term);
        }
        self.terms.insert(anywhere)
    }

    pub fn unary(&self, operation: Unary) -> Result<Self, Reason> {
        let mut result = Self { terms: BTreeSet::new(), alignment: self.alignment };
        for term in self.terms() {
            result.insert(match (operation, term) {
                (Unary::Copy | Unary::Truncate(8..), _) | (_, Difference(_)) => term,
                (Unary::Negate, _) => term.negated()?,
                (Unary::Opaque, _) if term.is_number() => continue,
                _ if term.class() == Null => Null,
                _ if term.is_number() => Offset,
                (Unary::Truncate(4), Pointer(origin, _)) => Low(origin),
                (Unary::Truncate(4), Low(_) | High(_)) => term,
                (Unary::Truncate(_), _) => term.mixed()?,
                (Unary::HighHalf, Pointer(origin, _)) => High(origin),
                (Unary::ToShared, Pointer(Origin::Shared, _)) => Offset,
                _ => return Err(COMPUTED),
            });
        }
        Ok(result)
    }

    /// Zero is a null pointer in a value that may also be a pointer, and a number in any other.
    /// Until `pointers_known`, it is too early to say that a value is never a pointer.
    pub fn binary(&self, operation: Binary, other: &Self, pointers_known: bool) -> Result<Self, Reason> {
        let mut result = Self { terms: BTreeSet::new(), alignment: self.alignment || other.alignment };
        let nullable = [self, other].map(|value| !pointers_known || value.has_pointer());
        for left in self.terms() {
            for right in other.terms() {
                let stays_null = |null, offset: Term| null == Null && offset.class() == Offset;
                match operation {
                    Binary::Add if nullable[0] && stays_null(left, right) => drop(result.insert(Null)),
                    Binary::Add if nullable[1] && stays_null(right, left) => drop(result.insert(Null)),
                    Binary::Add => result.insert_sum(left, right)?,
                    Binary::Pack => result.insert_packed(left, right)?,
                    _ => result.insert_bitwise(operation, left, right)?,
                }
            }
        }
        Ok(result)
    }

    fn insert_sum(&mut self, left: Term, right: Term) -> Result<(), Reason> {
        // The order of `Term` puts numbers first, then pointers, negations and differences.
        let both = |term| [term, term];
        let sum = match (left.min(right), left.max(right)) {
            (Constant(bytes), Pointer(origin, offset)) => {
                both(Pointer(origin, offset.and_then(|offset| offset.checked_add(bytes))))
            }
            (number, Pointer(origin, _)) if number.is_number() => both(Pointer(origin, None)),
            (Null | Constant(0), other) | (other, Null) => both(other),
            (number, other @ (Negated(_) | Difference(_))) if number.is_number() => both(other),
            (Pointer(a, _), Negated(b)) if a == b => both(Integer),
            (Pointer(a, _), Negated(b)) => [Difference(a), Difference(b)],
            (Pointer(a, _), Difference(b)) => [Pointer(a, None), Pointer(b, None)],
            (Negated(a), Difference(b)) => [Negated(a), Negated(b)],
            _ => return self.insert_mixed(left, right),
        };
        for term in sum {
            self.insert(term);
        }
        Ok(())
    }

    fn insert_packed(&mut self, low: Term, high: Term) -> Result<(), Reason> {
        match (low, high) {
            (Low(a), High(b)) if a == b => self.insert(Pointer(a, None)),
            _ if low.is_number() && high.is_number() => self.insert(Integer),
            _ => return Err(COMPUTED),
        };
        Ok(())
    }

    fn insert_bitwise(&mut self, operation: Binary, left: Term, right: Term) -> Result<(), Reason> {
        let (Constant(mask), term) = (left.min(right), left.max(right)) else {
            return self.insert_mixed(left, right);
        };
        let (low, all_but_low) = ((0..ALIGNMENT).contains(&mask), (-ALIGNMENT..0).contains(&mask));
        let rounded = match term {
            Pointer(origin, _) => Some(Pointer(origin, None)),
            Negated(_) => Some(term),
            _ => None,
        };
        let result = match (operation, rounded) {
            (Binary::And, _) if low && !matches!(term, Difference(_)) => term.mixed().and(Ok(Offset))?,
            (Binary::And, Some(rounded)) if all_but_low => rounded,
            (Binary::Or | Binary::Xor, Some(rounded)) if low => rounded,
            (Binary::Xor, Some(rounded)) if all_but_low => rounded.negated()?,
            _ => return self.insert_mixed(left, right),
        };
        self.alignment |= term.moves();
        self.insert(result);
        Ok(())
    }

    fn insert_mixed(&mut self, left: Term, right: Term) -> Result<(), Reason> {
        self.insert(left.mixed()?);
        self.insert(right.mixed()?);
        Ok(())
    }

    /// Fails if comparing the two could tell where a buffer lies.
    pub fn compare(&self, other: &Self, ordered: bool) -> Result<(), Reason> {
        let tells = |left: Term, right: Term| match (left.min(right), left.max(right)) {
            (Pointer(a, _), Pointer(b, _)) if a == b || !ordered => false,
            (Null, Pointer(..)) => false,
            (Constant(c), Pointer(..)) if (-ALIGNMENT..ALIGNMENT).contains(&c) => false,
            _ => left.moves() || right.moves(),
        };
        let told = self.terms().any(|left| other.terms().any(|right| tells(left, right)));
        if told { Err(COMPARED) } else { Ok(()) }
    }
}
