//! Correctly rounded arithmetic on the bits of any of a GPU's floating-point formats.

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

/// Where an inexact result goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    TowardZero,
    Down,
    Up,
}

/// The exact number `±significand × 2^exponent`.
///
/// An inexact intermediate sets the lowest bit (a sticky bit), far below the place where it will be rounded.
#[derive(Clone, Copy, Debug)]
pub struct Exact {
    pub negative: bool,
    pub significand: u128,
    pub exponent: i32,
}

impl Exact {
    pub fn from_integer(number: i128) -> Self {
        Self { negative: number < 0, significand: number.unsigned_abs(), exponent: 0 }
    }

    /// The magnitude in units of `2^exponent`, rounded. It must fit.
    pub fn in_units(self, exponent: i32, rounding: Rounding) -> u128 {
        let shift = exponent - self.exponent;
        if shift <= 0 {
            return self.significand << -shift;
        }
        // Two more bits than are kept: the half, and whether anything lies below it.
        let quarters =
            if shift == 1 { self.significand << 1 } else { shift_sticky(self.significand, shift - 2) };
        let (kept, rest) = (quarters >> 2, quarters & 3);
        let up = match rounding {
            Rounding::NearestEven => rest + (kept & 1) > 2,
            Rounding::NearestAway => rest >= 2,
            Rounding::TowardZero => false,
            Rounding::Down => rest != 0 && self.negative,
            Rounding::Up => rest != 0 && !self.negative,
        };
        kept + u128::from(up)
    }

    /// The same number, not zero, with its highest bit at `position`.
    fn with_top_bit(self, position: u32) -> Self {
        let shift = position - self.significand.ilog2();
        Self { significand: self.significand << shift, exponent: self.exponent - shift as i32, ..self }
    }

    fn times(self, other: Self) -> Self {
        Self {
            negative: self.negative != other.negative,
            significand: self.significand * other.significand,
            exponent: self.exponent + other.exponent,
        }
    }

    fn plus(self, other: Self, rounding: Rounding) -> Self {
        let cancelled = Self { negative: rounding == Rounding::Down, significand: 0, exponent: 0 };
        let (a, b) = match (self.significand, other.significand) {
            (0, 0) if self.negative != other.negative => return cancelled,
            (_, 0) => return self,
            (0, _) => return other,
            _ => (self.with_top_bit(124), other.with_top_bit(124)),
        };
        let (large, small) =
            if (a.exponent, a.significand) >= (b.exponent, b.significand) { (a, b) } else { (b, a) };
        let aligned = shift_sticky(small.significand, large.exponent - small.exponent);
        let significand =
            if a.negative == b.negative { large.significand + aligned } else { large.significand - aligned };
        if significand == 0 { cancelled } else { Self { significand, ..large } }
    }
}

/// Shifts right, and sets the lowest bit if any that was set is lost.
fn shift_sticky(value: u128, shift: i32) -> u128 {
    if shift >= 128 {
        return u128::from(value != 0);
    }
    value >> shift | u128::from(value & ((1 << shift) - 1) != 0)
}

impl Format {
    /// The one format without infinities: its last exponent holds numbers, and one NaN.
    pub const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };
    pub const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2 };
    pub const F16: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    pub const BF16: Self = Self { exponent_bits: 8, fraction_bits: 7 };
    pub const TF32: Self = Self { exponent_bits: 8, fraction_bits: 10 };
    pub const F32: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };

    pub const fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub fn magnitude(self, x: u64) -> u64 {
        x & (self.sign() - 1)
    }

    pub fn is_negative(self, x: u64) -> bool {
        x & self.sign() != 0
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits
    }

    /// The magnitude just past the largest finite one.
    pub fn infinity(self) -> u64 {
        if self == Self::E4M3 { 0x7F } else { self.sign() - (1 << self.fraction_bits) }
    }

    pub fn is_nan(self, x: u64) -> bool {
        self.magnitude(x) + u64::from(self == Self::E4M3) > self.infinity()
    }

    pub fn is_finite(self, x: u64) -> bool {
        self.magnitude(x) < self.infinity()
    }

    pub fn is_subnormal(self, x: u64) -> bool {
        (1..1 << self.fraction_bits).contains(&self.magnitude(x))
    }

    /// The NaN that a GPU gives. Only in `f64` does an operand's payload survive.
    pub fn nan(self, operands: &[u64]) -> u64 {
        if self != Self::F64 {
            return self.sign() - 1;
        }
        operands.iter().find(|&&x| self.is_nan(x)).map_or(0xFFF8 << 48, |x| x | 1 << 51)
    }

    /// Turns a subnormal number into a zero of the same sign, if `enabled`.
    pub fn flush(self, x: u64, enabled: bool) -> u64 {
        if enabled && self.is_subnormal(x) { x & self.sign() } else { x }
    }

    /// Clamps to `[0, 1]`; NaN gives 0.
    pub fn saturate(self, x: u64) -> u64 {
        if self.is_nan(x) || self.is_negative(x) { 0 } else { x.min(self.one()) }
    }

    /// Changes the sign of anything but a NaN, as a GPU's operand modifier does.
    pub fn negate(self, x: u64) -> u64 {
        if self.is_nan(x) { x } else { x ^ self.sign() }
    }

    /// A key that sorts numbers by value, with -0 below +0.
    pub fn order(self, x: u64) -> i64 {
        let magnitude = self.magnitude(x) as i64;
        if self.is_negative(x) { !magnitude } else { magnitude }
    }

    /// The value of a finite number.
    pub fn exact(self, x: u64) -> Exact {
        let field = (self.magnitude(x) >> self.fraction_bits) as i32;
        let fraction = x & ((1 << self.fraction_bits) - 1);
        Exact {
            negative: self.is_negative(x),
            significand: (fraction | u64::from(field != 0) << self.fraction_bits).into(),
            exponent: field.max(1) - self.bias() - self.fraction_bits as i32,
        }
    }

    pub fn round(self, value: Exact, rounding: Rounding) -> u64 {
        let sign = if value.negative { self.sign() } else { 0 };
        if value.significand == 0 {
            return sign;
        }
        let field = (value.significand.ilog2() as i32 + value.exponent + self.bias()).max(1);
        let units = value.in_units(field - self.bias() - self.fraction_bits as i32, rounding);
        // The leading one, and a carry out of the fraction, add themselves to the exponent.
        let magnitude = (((field - 1) as u128) << self.fraction_bits) + units;
        let stays_finite = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => false,
            Rounding::TowardZero => true,
            Rounding::Down => !value.negative,
            Rounding::Up => value.negative,
        };
        sign | magnitude.min((self.infinity() - u64::from(stays_finite)).into()) as u64
    }

    /// Converts `x` of the format `from` to this one.
    pub fn convert(self, from: Self, x: u64, rounding: Rounding) -> u64 {
        let sign = if from.is_negative(x) { self.sign() } else { 0 };
        if from.is_finite(x) {
            return self.round(from.exact(x), rounding);
        } else if !from.is_nan(x) {
            return sign | self.infinity();
        } else if (from, self) == (Self::BF16, Self::F32) {
            return x << 16;
        } else if self != Self::F64 && from != Self::F64 {
            return self.nan(&[]);
        }
        let payload = x << (64 - from.fraction_bits) | 1 << 63;
        sign | self.infinity() | payload >> (64 - self.fraction_bits)
    }

    pub fn to_f64(self, x: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(x),
            Self::F32 => f32::from_bits(x as u32).into(),
            _ => f64::from_bits(Self::F64.convert(self, x, Rounding::NearestEven)),
        }
    }

    /// The nearest number to `value`, which the host computed from `operands`.
    pub fn nearest(self, value: f64, operands: &[u64]) -> u64 {
        match self {
            _ if value.is_nan() => self.nan(operands),
            Self::F32 => (value as f32).to_bits().into(),
            _ => self.convert(Self::F64, value.to_bits(), Rounding::NearestEven),
        }
    }

    // An infinite or NaN operand leaves nothing to round, so the host's result serves.

    pub fn add(self, a: u64, b: u64, rounding: Rounding) -> u64 {
        if !(self.is_finite(a) && self.is_finite(b)) {
            return self.nearest(self.to_f64(a) + self.to_f64(b), &[b, a]);
        }
        self.round(self.exact(a).plus(self.exact(b), rounding), rounding)
    }

    pub fn multiply(self, a: u64, b: u64, rounding: Rounding) -> u64 {
        if !(self.is_finite(a) && self.is_finite(b)) {
            return self.nearest(self.to_f64(a) * self.to_f64(b), &[b, a]);
        }
        self.round(self.exact(a).times(self.exact(b)), rounding)
    }

    pub fn multiply_add(self, a: u64, b: u64, c: u64, rounding: Rounding) -> u64 {
        if ![a, b, c].into_iter().all(|x| self.is_finite(x)) {
            return self.nearest(self.to_f64(a).mul_add(self.to_f64(b), self.to_f64(c)), &[b, c, a]);
        }
        self.round(self.exact(a).times(self.exact(b)).plus(self.exact(c), rounding), rounding)
    }

    pub fn divide(self, a: u64, b: u64, rounding: Rounding) -> u64 {
        if ![a, b].into_iter().all(|x| self.is_finite(x) && self.magnitude(x) != 0) {
            return self.nearest(self.to_f64(a) / self.to_f64(b), &[a, b]);
        }
        let (a, b) = (self.exact(a).with_top_bit(124), self.exact(b).with_top_bit(60));
        let quotient = Exact {
            negative: a.negative != b.negative,
            significand: (a.significand / b.significand) | u128::from(a.significand % b.significand != 0),
            exponent: a.exponent - b.exponent,
        };
        self.round(quotient, rounding)
    }

    pub fn square_root(self, a: u64, rounding: Rounding) -> u64 {
        if !self.is_finite(a) || self.is_negative(a) || a == 0 {
            return self.nearest(self.to_f64(a).sqrt(), &[a]);
        }
        let a = self.exact(a).with_top_bit(124);
        let square = a.significand << (a.exponent & 1);
        let root = square.isqrt();
        let significand = root | u128::from(root * root != square);
        self.round(Exact { negative: false, significand, exponent: a.exponent >> 1 }, rounding)
    }

    /// Rounds to a whole number of the same format.
    pub fn to_whole(self, a: u64, rounding: Rounding) -> u64 {
        let value = self.exact(a);
        if self.is_nan(a) {
            self.nan(&[a])
        } else if value.exponent >= 0 {
            a
        } else {
            self.round(Exact { significand: value.in_units(0, rounding), exponent: 0, ..value }, rounding)
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::Rounding::*;
    use super::*;

    /// Random bits, with long runs of zeros and close exponents often enough to give ties.
    fn triples() -> impl Iterator<Item = [u64; 3]> {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        (0..100_000).map(move |_| {
            let first: u64 = random.random();
            [(); 3].map(|()| {
                let bits = first ^ random.random::<u64>() >> random.random_range(0..16);
                (bits & u64::MAX << random.random_range(0..64)) ^ random.random::<u64>() << 63
            })
        })
    }

    #[test]
    fn rounding_to_nearest_matches_the_host() {
        let f = Format::F64;
        for bits @ [a, b, c] in triples() {
            let [x, y, z] = bits.map(f64::from_bits);
            let reciprocal = (1.0 / y).to_bits();
            for (ours, host) in [
                (f.add(a, b, NearestEven), x + y),
                (f.multiply(a, b, NearestEven), x * y),
                (f.multiply_add(a, b, c, NearestEven), x.mul_add(y, z)),
                (f.multiply_add(a, reciprocal, f.negate(f.one()), NearestEven), x.mul_add(1.0 / y, -1.0)),
                (f.divide(a, b, NearestEven), x / y),
                (f.square_root(a, NearestEven), x.sqrt()),
                (f.to_whole(a, NearestEven), x.round_ties_even()),
                (f.to_whole(a, Down), x.floor()),
                (Format::F32.to_f64(Format::F32.convert(f, a, NearestEven)).to_bits(), (x as f32).into()),
            ] {
                assert!(ours == host.to_bits() || f.is_nan(ours) && host.is_nan(), "{x:e} {y:e} {z:e}");
            }
        }
    }

    #[test]
    fn directed_roundings_enclose_the_exact_product() {
        let f = Format::F32;
        for [a, b, _] in triples().map(|bits| bits.map(|x| x >> 32)) {
            let exact = f.to_f64(a) * f.to_f64(b);
            if exact.is_finite() {
                let [down, up, zero] =
                    [Down, Up, TowardZero].map(|r| f32::from_bits(f.multiply(a, b, r) as u32));
                assert!(f64::from(down) <= exact && exact <= f64::from(up));
                assert_eq!(up, if f64::from(down) == exact { down } else { down.next_up() });
                assert_eq!(zero, if exact < 0.0 { up } else { down });
            }
        }
    }
}
