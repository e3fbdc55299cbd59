//! Operands and constants, read from the tokens between two commas.

use super::lexer::{Kind, Token};
use crate::{InitialValue, Operand};

/// Operands nest two deep in real PTX; anything past this is kept as text.
const MAX_DEPTH: u32 = 8;

pub(super) fn integer_literal(text: &str) -> Option<i64> {
    let text = text.strip_suffix(['U', 'u']).unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', _, ..] => (&text[1..], 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok().map(|v| v as i64)
}

fn literal(text: &str) -> Option<Operand> {
    match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16).ok().map(Operand::F32),
        [b'0', b'd' | b'D', ..] => u64::from_str_radix(&text[2..], 16).ok().map(Operand::F64),
        _ => integer_literal(text).map(Operand::Integer).or_else(|| {
            let value: f64 = text.parse().ok().filter(|_| text.contains(['.', 'e', 'E']))?;
            Some(Operand::F64(value.to_bits()))
        }),
    }
}

/// Splits at each `separator` that is outside all brackets.
pub(super) fn split<'t, 'a>(
    tokens: &'t [Token<'a>],
    separator: &'static str,
) -> impl Iterator<Item = &'t [Token<'a>]> {
    let mut depth = 0usize;
    let parts = tokens.split(move |token| {
        match token.text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && token.text == separator
    });
    parts.filter(|part| !part.is_empty())
}

/// The tokens inside `open` and `close`, if those are the first and the last.
pub(super) fn enclosed<'t, 'a>(tokens: &'t [Token<'a>], open: &str, close: &str) -> Option<&'t [Token<'a>]> {
    match tokens {
        [first, inner @ .., last] if first.text == open && last.text == close => Some(inner),
        _ => None,
    }
}

/// An integer expression of signs, `+`, `-`, `*` and `~`. No tokens give 0.
fn sum(tokens: &[Token]) -> Option<i64> {
    let (mut total, mut term, mut wants_value, mut invert) = (0i64, 1i64, true, false);
    for token in tokens {
        match (token.text, wants_value) {
            ("+", true) if !invert => {}
            ("-", true) if !invert => term = term.wrapping_neg(),
            ("~", true) => invert = !invert,
            (text, true) => {
                let value = integer_literal(text)?;
                term = term.wrapping_mul(if invert { !value } else { value });
                (wants_value, invert) = (false, false);
            }
            ("*", false) => wants_value = true,
            (sign @ ("+" | "-"), false) => {
                total = total.wrapping_add(term);
                (term, wants_value) = (if sign == "+" { 1 } else { -1 }, true);
            }
            _ => return None,
        }
    }
    if tokens.is_empty() {
        return Some(0);
    }
    (!wants_value).then(|| total.wrapping_add(term))
}

/// The bytes that follow a name: nothing, `+8`, `+-8` or `-8`.
fn displacement(tokens: &[Token]) -> Option<i64> {
    let signed = tokens.first().is_none_or(|t| matches!(t.text, "+" | "-"));
    sum(tokens).filter(|_| signed)
}

fn constant(tokens: &[Token]) -> Option<Operand> {
    match tokens {
        [number] if number.kind == Kind::Number => literal(number.text),
        [minus, number] if minus.text == "-" && number.kind == Kind::Number => {
            Some(match literal(number.text)? {
                Operand::F32(bits) => Operand::F32(bits ^ (1 << 31)),
                Operand::F64(bits) => Operand::F64(bits ^ (1 << 63)),
                _ => Operand::Integer(sum(tokens)?),
            })
        }
        [] => None,
        _ => sum(tokens).map(Operand::Integer),
    }
}

fn text_of(tokens: &[Token]) -> String {
    tokens.iter().map(|t| t.text).collect()
}

pub(super) fn operand(tokens: &[Token], depth: u32) -> Operand {
    known_operand(tokens, depth).unwrap_or_else(|| {
        let names = tokens.iter().filter(|t| t.kind == Kind::Name);
        Operand::Other { text: text_of(tokens), names: names.map(|t| t.text.to_owned()).collect() }
    })
}

fn known_operand(tokens: &[Token], depth: u32) -> Option<Operand> {
    if depth > MAX_DEPTH {
        return None;
    }
    if tokens.iter().any(|t| t.text == "|") {
        let [first, second] = split(tokens, "|").collect::<Vec<_>>()[..] else {
            return None;
        };
        let side = |tokens| known_operand(tokens, depth + 1).map(Box::new);
        return Some(Operand::Pair(side(first)?, side(second)?));
    }
    let items = |inner| split(inner, ",").map(|t| operand(t, depth + 1)).collect();
    if let Some(inner) = enclosed(tokens, "{", "}") {
        return Some(Operand::Vector(items(inner)));
    }
    if let Some(inner) = enclosed(tokens, "(", ")") {
        return Some(Operand::List(items(inner)));
    }
    if let Some(inner) = enclosed(tokens, "[", "]") {
        let (base, offset) = match inner {
            [name, rest @ ..] if name.kind == Kind::Name => (Some(name.text.to_owned()), displacement(rest)?),
            _ => (None, sum(inner)?),
        };
        return Some(Operand::Address { base, offset });
    }
    match tokens {
        [not, name] if not.text == "!" && name.kind == Kind::Name => Some(Operand::Not(name.text.to_owned())),
        [name, rest @ ..] if name.kind == Kind::Name => {
            if rest.iter().all(|t| t.kind == Kind::Dotted) {
                Some(Operand::Name(text_of(tokens)))
            } else {
                Some(Operand::NameOffset(name.text.into(), displacement(rest)?))
            }
        }
        _ => constant(tokens),
    }
}

pub(super) fn initial_value(tokens: &[Token]) -> InitialValue {
    match constant(tokens) {
        Some(Operand::Integer(value)) => InitialValue::Integer(value),
        Some(Operand::F32(bits)) => InitialValue::F32(bits),
        Some(Operand::F64(bits)) => InitialValue::F64(bits),
        _ => initial_address(tokens).unwrap_or_else(|| InitialValue::Unknown(text_of(tokens))),
    }
}

fn initial_address(tokens: &[Token]) -> Option<InitialValue> {
    let (byte, tokens) = match tokens {
        [mask, rest @ ..] if mask.kind == Kind::Number => {
            let byte = integer_literal(mask.text)?.trailing_zeros() / 8;
            (Some(byte.min(7)), enclosed(rest, "(", ")")?)
        }
        _ => (None, tokens),
    };
    let (generic, name, rest) = match tokens {
        [word, open, name, close, rest @ ..]
            if [word.text, open.text, close.text] == ["generic", "(", ")"] =>
        {
            (true, name, rest)
        }
        [name, rest @ ..] => (false, name, rest),
        [] => return None,
    };
    (name.kind == Kind::Name).then_some(InitialValue::Address {
        symbol: name.text.to_owned(),
        offset: displacement(rest)?,
        generic,
        byte,
    })
}
