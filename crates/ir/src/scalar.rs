//! The element types of buffers, and numbers on their way into them.

use std::fmt;

use half::{bf16, f16};

/// The type of a buffer's elements, or of a number passed to a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub enum ScalarType {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
}

impl ScalarType {
    /// Every type.
    pub const ALL: &'static [Self] = &[
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::F64,
        Self::I8,
        Self::U8,
        Self::I16,
        Self::U16,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U64,
    ];

    /// The spelling in plans and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U64 => "u64",
        }
    }

    /// The type that plans spell `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.name() == name)
    }

    /// The same, with a message that lists the types if there is no such one.
    pub fn parse(name: &str) -> Result<Self, String> {
        let known = || Self::ALL.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(" ");
        Self::from_name(name).ok_or_else(|| format!("there is no type `{name}`; the types are {}", known()))
    }

    /// The size in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer type.
    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A number that has no machine type yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer; wide enough for both `i64` and `u64`.
    Int(i128),
    /// A real number.
    Real(f64),
}

// 128-bit conversions are library calls, which the optimiser would make even where they are not needed.

#[inline(never)]
fn wide_to_real(value: i128) -> f64 {
    value as f64
}

#[inline(never)]
fn real_to_whole(value: f64) -> Option<i128> {
    (value.fract() == 0.0 && value.abs() < 1e30).then_some(value as i128)
}

impl Number {
    /// The nearest `f64`.
    #[inline]
    pub fn as_real(self) -> f64 {
        match self {
            Self::Int(value) => {
                i64::try_from(value).map_or_else(|_| wide_to_real(value), |value| value as f64)
            }
            Self::Real(value) => value,
        }
    }

    /// The value if it is whole, so that `1e6` can be a count.
    #[inline]
    pub fn as_whole(self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(value),
            Self::Real(value) => real_to_whole(value),
        }
    }

    /// The bits of this number as a `ty`, in the low bytes, or `None` if it does not fit.
    ///
    /// A float type rounds, but refuses to turn a finite number into an infinity.
    pub fn to_bits(self, ty: ScalarType) -> Option<u64> {
        let real = self.as_real();
        let (bits, finite) = match ty {
            ScalarType::F16 => (f16::from_f64(real).to_bits().into(), f16::from_f64(real).is_finite()),
            ScalarType::Bf16 => (bf16::from_f64(real).to_bits().into(), bf16::from_f64(real).is_finite()),
            ScalarType::F32 => ((real as f32).to_bits().into(), (real as f32).is_finite()),
            ScalarType::F64 => (real.to_bits(), real.is_finite()),
            _ => {
                let span = 1i128 << (8 * ty.size());
                let least = if ty.is_signed_integer() { -span / 2 } else { 0 };
                let whole = self.as_whole().filter(|whole| (least..least + span).contains(whole))?;
                return Some((whole & (span - 1)) as u64);
            }
        };
        (finite || !real.is_finite()).then_some(bits)
    }

    /// The number that the little-endian `bytes` of one `ty` hold.
    pub fn from_bytes(bytes: &[u8], ty: ScalarType) -> Self {
        let mut word = [0; 8];
        word[..ty.size()].copy_from_slice(&bytes[..ty.size()]);
        let bits = u64::from_le_bytes(word);
        let unused = 64 - 8 * ty.size();
        match ty {
            ScalarType::F16 => Self::Real(f16::from_bits(bits as u16).to_f64()),
            ScalarType::Bf16 => Self::Real(bf16::from_bits(bits as u16).to_f64()),
            ScalarType::F32 => Self::Real(f32::from_bits(bits as u32).into()),
            ScalarType::F64 => Self::Real(f64::from_bits(bits)),
            _ if ty.is_signed_integer() => Self::Int(((bits as i64) << unused >> unused).into()),
            _ => Self::Int(bits.into()),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_do_not_fit_are_refused() {
        assert_eq!(Number::Int(255).to_bits(ScalarType::U8), Some(255));
        assert_eq!(Number::Int(256).to_bits(ScalarType::U8), None);
        assert_eq!(Number::Int(-1).to_bits(ScalarType::U32), None);
        assert_eq!(Number::Int(-1).to_bits(ScalarType::I16), Some(0xffff));
        assert_eq!(Number::Real(1.5).to_bits(ScalarType::I32), None);
        assert_eq!(Number::Real(1e6).to_bits(ScalarType::I32), Some(1_000_000));
        assert_eq!(Number::Real(1e6).to_bits(ScalarType::F16), None);
        assert_eq!(Number::Real(f64::INFINITY).to_bits(ScalarType::F16), Some(0x7c00));
    }

    #[test]
    fn bits_read_back_as_the_number() {
        for &ty in ScalarType::ALL {
            let value = if ty.is_float() || ty.is_signed_integer() { -96 } else { 200 };
            let bits = Number::Int(value).to_bits(ty).unwrap();
            assert_eq!(Number::from_bytes(&bits.to_le_bytes(), ty).as_whole(), Some(value), "{ty}");
        }
    }
}
