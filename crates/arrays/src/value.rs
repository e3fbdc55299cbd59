//! One element, apart from its type, and its conversions. They keep NaN payloads, which a cast may not.

use std::cmp::Ordering;

use graphlaunch_ir::{Number, ScalarType};

/// The fields of a floating-point type.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    pub fn of(ty: ScalarType) -> Option<Self> {
        let (exponent_bits, fraction_bits) = match ty {
            ScalarType::F16 => (5, 10),
            ScalarType::Bf16 => (8, 7),
            ScalarType::F32 => (8, 23),
            ScalarType::F64 => (11, 52),
            _ => return None,
        };
        Some(Self { exponent_bits, fraction_bits })
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    pub fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction_bits)
    }

    /// The bit that makes a NaN quiet. Those below it are the payload.
    pub fn quiet(self) -> u64 {
        1 << (self.fraction_bits - 1)
    }

    pub fn is_nan(self, bits: u64) -> bool {
        bits & !self.sign() > self.infinity()
    }

    /// The bits nearest to a finite `magnitude`, for a type narrower than `f64`; `None` if that is too large.
    ///
    /// Exactly halfway, `true_value` says how the number that `magnitude` was rounded from compares with it.
    pub fn round(self, magnitude: f64, true_value: impl FnOnce() -> Ordering) -> Option<u64> {
        let lowest_exponent = 2 - (1 << (self.exponent_bits - 1));
        let exponent = ((magnitude.to_bits() >> 52) as i64 - 1023).max(lowest_exponent);
        let unit = f64::from_bits(((exponent - i64::from(self.fraction_bits) + 1023) as u64) << 52);
        let units = magnitude / unit;
        let rounded = match (units.fract() == 0.5).then(true_value) {
            Some(Ordering::Less) => units.floor(),
            Some(Ordering::Greater) => units.ceil(),
            _ => units.round_ties_even(),
        };
        let bits = (((exponent - lowest_exponent) as u64) << self.fraction_bits) + rounded as u64;
        (bits < self.infinity()).then_some(bits)
    }
}

/// The number that `bits` of type `ty` hold.
pub(crate) fn decode(bits: u64, ty: ScalarType) -> Number {
    Number::from_bytes(&bits.to_le_bytes(), ty)
}

/// The bits of one little-endian element.
pub(crate) fn bits_of(element: &[u8]) -> u64 {
    element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// `bits` of type `from` as type `to`, and whether that is the same number. `None` if it is out of range, or if `to`
/// is an integer type and it is not whole.
pub(crate) fn convert(bits: u64, from: ScalarType, to: ScalarType) -> Option<(u64, bool)> {
    let number = decode(bits, from);
    let Some(target) = Format::of(to) else { return Some((number.to_bits(to)?, true)) };
    if let Some(source) = Format::of(from).filter(|source| source.is_nan(bits)) {
        let sign = if bits & source.sign() == 0 { 0 } else { target.sign() };
        let fraction = bits << (64 - source.fraction_bits) >> (64 - target.fraction_bits);
        return Some((
            sign | target.infinity() | if fraction == 0 { target.quiet() } else { fraction },
            true,
        ));
    }
    let real = number.as_real();
    let sign = if real.is_sign_negative() { target.sign() } else { 0 };
    let converted = match to {
        ScalarType::F64 => real.to_bits(),
        _ if real.is_infinite() => sign | target.infinity(),
        _ => sign | target.round(real.abs(), || Ordering::Equal)?,
    };
    let result = decode(converted, to).as_real();
    let exact = match number {
        Number::Int(whole) => result as i128 == whole,
        Number::Real(real) => result == real,
    };
    Some((converted, exact))
}
