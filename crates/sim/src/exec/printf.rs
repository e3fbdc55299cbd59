//! The formats of `printf`, with the format and arguments in simulated memory.

use super::Faulting;

/// Reads the byte at a generic address.
type Peek<'p> = dyn FnMut(u64) -> Faulting<u8> + 'p;

/// Widths and precisions are cut to this, which Rust's own formatting can take.
const MAX_FIELD: usize = 4096;

/// The text at `address`, of at most `limit` bytes.
pub fn string(address: u64, limit: usize, peek: &mut Peek) -> Faulting<Vec<u8>> {
    let bytes = (0..limit as u64).map(|index| peek(address.wrapping_add(index)));
    bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
}

/// The buffer of arguments, each aligned to its size.
struct Arguments {
    next: u64,
    taken: u32,
}

impl Arguments {
    fn take(&mut self, size: u64, peek: &mut Peek) -> Faulting<u64> {
        let start = self.next.wrapping_add(size - 1) & !(size - 1);
        (self.next, self.taken) = (start.wrapping_add(size), self.taken + 1);
        (0..size).try_fold(0, |value, index| Ok(value | u64::from(peek(start + index)?) << (8 * index)))
    }
}

/// What stands between a `%` and its letter.
struct Conversion<'f> {
    flags: &'f [u8],
    /// Negative to pad on the right.
    width: i64,
    precision: Option<usize>,
    length: &'f [u8],
}

fn take_while<'f>(rest: &mut &'f [u8], accepted: &[u8]) -> &'f [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| accepted.contains(byte)).count());
    taken
}

/// The text, and the number of arguments that it used.
pub fn format(format: u64, arguments: u64, peek: &mut Peek) -> Faulting<(Vec<u8>, u32)> {
    let format = string(format, usize::MAX, peek)?;
    let mut arguments = Arguments { next: arguments, taken: 0 };
    let (mut text, mut rest) = (Vec::new(), &format[..]);
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'%' {
            text.push(byte);
            continue;
        }
        let mut number = |rest: &mut &[u8]| -> Faulting<i64> {
            if !take_while(rest, b"*").is_empty() {
                return Ok((arguments.take(4, peek)? as i32).into());
            }
            let digits = take_while(rest, b"0123456789").iter();
            Ok(digits.fold(0, |value, digit| (value * 10 + i64::from(digit - b'0')).min(MAX_FIELD as i64)))
        };
        let flags = take_while(&mut rest, b"-+ #0");
        let width = number(&mut rest)?;
        let precision = if take_while(&mut rest, b".").is_empty() { -1 } else { number(&mut rest)? };
        let precision = usize::try_from(precision).ok().map(|digits| digits.min(MAX_FIELD));
        let conversion = Conversion { flags, width, precision, length: take_while(&mut rest, b"hlzjtL") };
        if let Some(&letter) = rest.split_off_first() {
            text.extend(conversion.apply(letter, &mut arguments, peek)?);
        }
    }
    Ok((text, arguments.taken))
}

impl Conversion<'_> {
    fn apply(&self, letter: u8, arguments: &mut Arguments, peek: &mut Peek) -> Faulting<Vec<u8>> {
        let (prefix, digits, may_pad_with_zeros) = match letter.to_ascii_lowercase() {
            b'c' => return Ok(self.pad("", &[arguments.take(4, peek)? as u8], false)),
            b's' => {
                let address = arguments.take(8, peek)?;
                let limit = self.precision.unwrap_or(usize::MAX);
                return Ok(self.pad(
                    "",
                    &if address == 0 { b"(null)".to_vec() } else { string(address, limit, peek)? },
                    false,
                ));
            }
            b'p' => ("0x".into(), format!("{:x}", arguments.take(8, peek)?), false),
            letter @ (b'd' | b'i' | b'u' | b'o' | b'x') => {
                let (size, bits) = match self.length {
                    b"hh" => (4, 8),
                    b"h" => (4, 16),
                    b"" => (4, 32),
                    _ => (8, 64),
                };
                let (prefix, digits) =
                    self.integer(letter, arguments.take(size, peek)? << (64 - bits), 64 - bits);
                (prefix.into(), digits, self.precision.is_none())
            }
            letter @ (b'f' | b'e' | b'g' | b'a') => {
                let value = f64::from_bits(arguments.take(8, peek)?);
                let base = if letter == b'a' && value.is_finite() { "0x" } else { "" };
                (
                    format!("{}{base}", self.sign(value.is_sign_negative())),
                    self.real(letter, value.abs()),
                    value.is_finite(),
                )
            }
            b'%' => return Ok(vec![b'%']),
            _ => return Ok(vec![b'%', letter]),
        };
        let field = self.pad(&prefix, digits.as_bytes(), may_pad_with_zeros);
        Ok(if letter.is_ascii_uppercase() { field.to_ascii_uppercase() } else { field })
    }

    fn sign(&self, negative: bool) -> &'static str {
        match () {
            () if negative => "-",
            () if self.flags.contains(&b'+') => "+",
            () if self.flags.contains(&b' ') => " ",
            () => "",
        }
    }

    /// The prefix and digits of the number in all but the `unused` lowest bits of `bits`.
    fn integer(&self, letter: u8, bits: u64, unused: u32) -> (&'static str, String) {
        let (unsigned, signed) = (bits >> unused, bits as i64 >> unused);
        let marked = |mark| if self.flags.contains(&b'#') && bits != 0 { mark } else { "" };
        let (prefix, digits) = match letter {
            b'u' => ("", unsigned.to_string()),
            b'o' => ("", format!("{}{unsigned:o}", marked("0"))),
            b'x' => (marked("0x"), format!("{unsigned:x}")),
            _ => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
        };
        (prefix, format!("{:0>1$}", if bits == 0 { "" } else { &digits }, self.precision.unwrap_or(1)))
    }

    fn real(&self, letter: u8, value: f64) -> String {
        let precision = self.precision.unwrap_or(6);
        let scientific = |precision: usize| {
            let text = format!("{value:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            (digits.to_owned(), exponent.parse::<i64>().unwrap_or(0))
        };
        let trim = |digits: String| match digits.contains('.') && !self.flags.contains(&b'#') {
            true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
            false => digits,
        };
        match letter {
            _ if !value.is_finite() => if value.is_nan() { "nan" } else { "inf" }.into(),
            b'f' => format!("{value:.precision$}"),
            b'e' => {
                let (digits, exponent) = scientific(precision);
                format!("{digits}e{exponent:+03}")
            }
            b'g' => match scientific(precision.max(1) - 1) {
                (_, exponent) if (-4..precision.max(1) as i64).contains(&exponent) => {
                    trim(format!("{value:.*}", (precision.max(1) as i64 - 1 - exponent) as usize))
                }
                (digits, exponent) => format!("{}e{exponent:+03}", trim(digits)),
            },
            _ => {
                let (field, fraction) = ((value.to_bits() >> 52) as i64, value.to_bits() & ((1 << 52) - 1));
                let exponent = if value == 0.0 { 0 } else { field.max(1) - 1023 };
                format!("{}p{exponent:+}", trim(format!("{}.{fraction:013x}", field.min(1))))
            }
        }
    }

    fn pad(&self, prefix: &str, body: &[u8], may_use_zeros: bool) -> Vec<u8> {
        let missing =
            (self.width.unsigned_abs() as usize).min(MAX_FIELD).saturating_sub(prefix.len() + body.len());
        if self.width < 0 || self.flags.contains(&b'-') {
            [prefix.as_bytes(), body, &vec![b' '; missing]].concat()
        } else if may_use_zeros && self.flags.contains(&b'0') {
            [prefix.as_bytes(), &vec![b'0'; missing], body].concat()
        } else {
            [&vec![b' '; missing], prefix.as_bytes(), body].concat()
        }
    }
}
