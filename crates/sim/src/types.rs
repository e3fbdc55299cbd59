//! The types that instructions name.

use crate::float::Format;

/// How a type's bits are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Predicate,
    /// Also the untyped `b` types.
    Unsigned,
    Signed,
    Float(Format),
}

/// A PTX type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// The width of the whole value.
    pub bits: u32,
    /// Whether it holds two values of half the width, as `f16x2` does.
    pub paired: bool,
}

impl Type {
    pub const PREDICATE: Self = Self::new(Kind::Predicate, 32);
    pub const U32: Self = Self::new(Kind::Unsigned, 32);
    pub const S32: Self = Self::new(Kind::Signed, 32);
    pub const U64: Self = Self::new(Kind::Unsigned, 64);

    pub const fn new(kind: Kind, bits: u32) -> Self {
        Self { kind, bits, paired: false }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let (single, paired) = name.strip_suffix("x2").map_or((name, false), |single| (single, true));
        let float = |format: Format| (Kind::Float(format), format.bits());
        let (kind, bits) = match single {
            "pred" => (Kind::Predicate, 32),
            "b8" | "u8" => (Kind::Unsigned, 8),
            "b16" | "u16" => (Kind::Unsigned, 16),
            "b32" | "u32" => (Kind::Unsigned, 32),
            "b64" | "u64" => (Kind::Unsigned, 64),
            "s8" => (Kind::Signed, 8),
            "s16" => (Kind::Signed, 16),
            "s32" => (Kind::Signed, 32),
            "s64" => (Kind::Signed, 64),
            "e4m3" => float(Format::E4M3),
            "e5m2" => float(Format::E5M2),
            "f16" => float(Format::F16),
            "bf16" => float(Format::BF16),
            "tf32" => (Kind::Float(Format::TF32), 32),
            "f32" => float(Format::F32),
            "f64" => float(Format::F64),
            _ => return None,
        };
        (!paired || bits <= 16).then_some(Self { kind, bits: bits << u32::from(paired), paired })
    }

    pub fn format(self) -> Option<Format> {
        match self.kind {
            Kind::Float(format) => Some(format),
            _ => None,
        }
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    /// One half of a pair, or the type itself.
    pub fn element(self) -> Self {
        Self::new(self.kind, self.bits >> u32::from(self.paired))
    }

    pub fn truncate(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits)
    }

    /// Widens the type's bits of `value` to 64, with the sign if it has one.
    pub fn extend(self, value: u64) -> u64 {
        let unused = 64 - self.bits;
        if self.is_signed() { ((value << unused) as i64 >> unused) as u64 } else { self.truncate(value) }
    }

    /// The number that the bits of an integer type stand for.
    pub fn number(self, value: u64) -> i128 {
        let value = self.extend(value);
        if self.is_signed() { (value as i64).into() } else { value.into() }
    }

    /// The bits of the value of this integer type that is nearest to `number`.
    pub fn saturate(self, number: i128) -> u64 {
        let least = if self.is_signed() { -(1 << (self.bits - 1)) } else { 0 };
        number.clamp(least, least + (1 << self.bits) - 1) as u64
    }

    /// Applies `function` to each half of paired operands, or once to whole ones.
    pub fn each<const N: usize>(self, operands: [u64; N], function: impl Fn([u64; N]) -> u64) -> u64 {
        if !self.paired {
            return function(operands);
        }
        let element = self.element();
        let half =
            |shift: u32| element.truncate(function(operands.map(|x| element.extend(x >> shift)))) << shift;
        half(0) | half(element.bits)
    }
}
