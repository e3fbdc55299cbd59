//! One number as text, both ways, keeping every bit.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::io::{self, Write};

use graphlaunch_ir::{Number, ScalarType};

use crate::value::{Format, decode};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    NotANumber,
    NotWhole,
    OutOfRange,
}

pub(crate) fn is_number(text: &str) -> bool {
    parse(text, ScalarType::F64) != Err(Fault::NotANumber)
}

/// The bits of the `ty` nearest to `text`, rounded once. A comma is a decimal point.
pub(crate) fn parse(text: &str, ty: ScalarType) -> Result<u64, Fault> {
    let (negative, unsigned) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let format = Format::of(ty);
    let sign = format.filter(|_| negative).map_or(0, Format::sign);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.' || c == ',') {
        let bits = special(
            &unsigned.to_ascii_lowercase(),
            format.or(Format::of(ScalarType::F64)).ok_or(Fault::NotWhole)?,
        )?;
        return if format.is_some() { Ok(sign | bits) } else { Err(Fault::NotWhole) };
    }

    let plain = plain_spelling(unsigned);
    let real = || plain.parse::<f64>().map_err(|_| Fault::NotANumber);
    let Some(format) = format else {
        let whole = match plain.parse::<i128>() {
            Ok(whole) => whole,
            Err(_) => real().and_then(|_| Decimal::of(&plain).whole())?,
        };
        return Number::Int(if negative { -whole } else { whole }).to_bits(ty).ok_or(Fault::OutOfRange);
    };
    let bits = match ty {
        ScalarType::F64 => Some(real()?.to_bits()),
        ScalarType::F32 => Some(plain.parse::<f32>().map_err(|_| Fault::NotANumber)?.to_bits().into()),
        // Rounding by way of `f64` is wrong only if it lands on a midpoint. Then the digits decide, and 200 digits hold
        // all of them.
        _ => Some(real()?).filter(|real| real.is_finite()).and_then(|real| {
            format.round(real, || Decimal::of(&plain).compare(&Decimal::of(&format!("{real:.200e}"))))
        }),
    };
    bits.filter(|&bits| bits < format.infinity()).map(|bits| sign | bits).ok_or(Fault::OutOfRange)
}

/// An infinity or a NaN, without its sign. The payload of `nan(0x12)` is as in C; `snan` is the signalling kind.
fn special(word: &str, format: Format) -> Result<u64, Fault> {
    let (name, payload) = word.strip_suffix(')').and_then(|word| word.split_once('(')).unwrap_or((word, ""));
    let payload = match payload.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).map_err(|_| Fault::NotANumber)?,
        None if matches!(payload, "" | "ind") => 0,
        None => return Err(Fault::NotANumber),
    };
    match name {
        "inf" | "infinity" | "∞" if name == word => Ok(format.infinity()),
        "nan" | "snan" if payload >= format.quiet() => Err(Fault::OutOfRange),
        "nan" => Ok(format.infinity() | format.quiet() | payload),
        "snan" => Ok(format.infinity() | payload.max(1)),
        _ => Err(Fault::NotANumber),
    }
}

/// Respells decimal commas and Fortran's exponents, `1.5D3` and `0.15+104`, as Rust reads them.
fn plain_spelling(text: &str) -> Cow<'_, str> {
    if let [.., b'0'..=b'9', b'+' | b'-', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'] = text.as_bytes()
        && text.contains('.')
    {
        let (mantissa, exponent) = text.split_at(text.len() - 4);
        return format!("{mantissa}e{exponent}").into();
    }
    if text.bytes().any(|byte| matches!(byte, b',' | b'd' | b'D') || !byte.is_ascii()) {
        return text.replace(',', ".").replace(['d', 'D'], "e").replace('\u{2212}', "-").into();
    }
    text.into()
}

/// An exact number, `0.DIGITS` times ten to the `exponent`, with no zero at either end of its digits.
struct Decimal {
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// `text` is unsigned, and known to be a number.
    fn of(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{before}{after}");
        let significant = all.trim_start_matches('0');
        let exponent =
            exponent.parse::<i32>().unwrap_or(if exponent.starts_with('-') { i32::MIN } else { i32::MAX });
        let exponent = i64::from(exponent) + significant.len() as i64 - after.len() as i64;
        Self { digits: significant.trim_end_matches('0').into(), exponent }
    }

    /// Neither may be zero.
    fn compare(&self, other: &Self) -> Ordering {
        (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits))
    }

    fn whole(&self) -> Result<i128, Fault> {
        if self.digits.is_empty() {
            return Ok(0);
        }
        let zeros = self.exponent - self.digits.len() as i64;
        if zeros < 0 {
            return Err(Fault::NotWhole);
        }
        let scale = u32::try_from(zeros).ok().and_then(|zeros| 10i128.checked_pow(zeros));
        scale.and_then(|scale| self.digits.parse::<i128>().ok()?.checked_mul(scale)).ok_or(Fault::OutOfRange)
    }
}

/// Writes a short text that [`parse`] turns back into the same `bits`.
pub(crate) fn write(out: &mut dyn Write, bits: u64, ty: ScalarType) -> io::Result<()> {
    if let Some(format) = Format::of(ty).filter(|format| format.is_nan(bits)) {
        let sign = if bits & format.sign() == 0 { "" } else { "-" };
        let name = if bits & format.quiet() == 0 { "snan" } else { "nan" };
        return match bits & (format.quiet() - 1) {
            0 => write!(out, "{sign}{name}"),
            payload => write!(out, "{sign}{name}({payload:#x})"),
        };
    }
    match (decode(bits, ty), ty) {
        (_, ScalarType::F32) => write!(out, "{:?}", f32::from_bits(bits as u32)),
        (Number::Real(real), ScalarType::F16 | ScalarType::Bf16) => {
            let shortest =
                (0..5).map(|places| format!("{real:.places$e}")).find(|text| parse(text, ty) == Ok(bits));
            write!(out, "{:?}", shortest.and_then(|text| text.parse().ok()).unwrap_or(real))
        }
        (Number::Real(real), _) => write!(out, "{real:?}"),
        (Number::Int(whole), _) => write!(out, "{whole}"),
    }
}
