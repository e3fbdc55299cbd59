//! Ranges of integers, and the arithmetic on them.

/// A register's bits are the low bits of some integer from `least` to `most`. So sums and products need not
/// know the width, and [`Span::read_as`] deals with wrapping wherever the number itself matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub least: i128,
    pub most: i128,
}

/// An integer type of PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    pub bits: u32,
    pub is_signed: bool,
}

impl Integer {
    pub const S64: Self = Self { bits: 64, is_signed: true };
    pub const U32: Self = Self { bits: 32, is_signed: false };

    pub fn named(name: &str) -> Option<Self> {
        let (kind @ ("b" | "u" | "s"), bits @ ("8" | "16" | "32" | "64")) = name.split_at_checked(1)? else {
            return None;
        };
        Some(Self { bits: bits.parse().ok()?, is_signed: kind == "s" })
    }

    pub fn all(self) -> Span {
        let least = if self.is_signed { -(1 << (self.bits - 1)) } else { 0 };
        Span { least, most: least + (1 << self.bits) - 1 }
    }
}

impl Span {
    pub const ANY: Self = Self { least: -(1 << 64), most: 1 << 64 };

    pub fn new(least: i128, most: i128) -> Self {
        if least < Self::ANY.least || most > Self::ANY.most { Self::ANY } else { Self { least, most } }
    }

    pub fn exactly(number: impl Into<i128>) -> Self {
        let number = number.into();
        Self::new(number, number)
    }

    pub fn single(self) -> Option<i128> {
        (self.least == self.most).then_some(self.least)
    }

    /// The numbers that the bits stand for in `ty`.
    pub fn read_as(self, ty: Integer) -> Self {
        let (all, wrap) = (ty.all(), 1 << ty.bits);
        let shift = (self.least - all.least).div_euclid(wrap) * wrap;
        if self.most - shift <= all.most { Self::new(self.least - shift, self.most - shift) } else { all }
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.least.min(other.least), self.most.max(other.most))
    }

    /// `None` if they have no number in common.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let (least, most) = (self.least.max(other.least), self.most.min(other.most));
        (least <= most).then_some(Self { least, most })
    }

    pub fn plus(self, other: Self) -> Self {
        Self::new(self.least + other.least, self.most + other.most)
    }

    pub fn negated(self) -> Self {
        Self::new(-self.most, -self.least)
    }

    pub fn times(self, other: Self) -> Self {
        let corners =
            [self.least, self.most].map(|own| [other.least, other.most].map(|by| own.saturating_mul(by)));
        let corners = corners.as_flattened().iter().map(|corner| Self::exactly(*corner));
        corners.reduce(Self::hull).unwrap_or(Self::ANY)
    }

    /// The result of an instruction of two operands that has no modifier but its type.
    pub fn operate(self, opcode: &str, ty: Integer, other: Self) -> Self {
        let (left, right) = (self.read_as(ty), other.read_as(ty));
        let shift = other.read_as(Integer::U32).single().filter(|shift| *shift < ty.bits.into());
        let is_natural = |span: Self| span.least >= 0;
        match (opcode, shift) {
            ("shl", Some(shift)) => self.times(Self::exactly(1i128 << shift)),
            ("shr", Some(shift)) => Self::new(left.least >> shift, left.most >> shift),
            ("min", _) => Self::new(left.least.min(right.least), left.most.min(right.most)),
            ("max", _) => Self::new(left.least.max(right.least), left.most.max(right.most)),
            ("and", _) if is_natural(left) && is_natural(right) => Self::new(0, left.most.min(right.most)),
            ("or" | "xor", _) if is_natural(left) && is_natural(right) => {
                Self::new(0, left.most + right.most)
            }
            ("div", _) if is_natural(left) && right.least > 0 => {
                Self::new(left.least / right.most, left.most / right.least)
            }
            ("rem", _) if is_natural(left) && right.least > 0 => Self::new(0, left.most.min(right.most - 1)),
            _ => Self::ANY,
        }
    }
}
