//! Splits PTX text into tokens.

use super::ParseError;
use crate::Span;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Name,
    /// A directive, type or modifier, with its dot.
    Dotted,
    Number,
    /// A string, with its quotes.
    Quoted,
    Punctuation,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
    pub line: u32,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn span(&self) -> Span {
        self.start..self.end()
    }

    /// The word after the dot, if this token has one.
    pub fn dotted(&self) -> Option<&'a str> {
        (self.kind == Kind::Dotted).then(|| &self.text[1..])
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn word_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&b| is_word(b)).count()
}

fn dotted_length(bytes: &[u8]) -> usize {
    let mut length = 1 + word_length(&bytes[1..]);
    while bytes[length..].starts_with(b"::") {
        length += 2 + word_length(&bytes[length + 2..]);
    }
    length
}

fn number_length(bytes: &[u8]) -> usize {
    let mut length = word_length(bytes);
    if bytes.get(length) == Some(&b'.') {
        length += 1 + word_length(&bytes[length + 1..]);
    }
    let is_decimal = !matches!(bytes.get(1), Some(b'x' | b'X' | b'f' | b'F' | b'd' | b'D'));
    if is_decimal && matches!(bytes[length - 1..], [b'e' | b'E', b'+' | b'-', ..]) {
        length += 1 + word_length(&bytes[length + 1..]);
    }
    length
}

fn quoted_length(bytes: &[u8]) -> Option<usize> {
    let mut length = 1;
    loop {
        match bytes.get(length)? {
            b'"' => return Some(length + 1),
            b'\n' => return None,
            b'\\' => length += 2,
            _ => length += 1,
        }
    }
}

/// The tokens of `text`; the last is always [`Kind::End`].
pub(super) fn tokenize(text: &str) -> Result<Vec<Token<'_>>, ParseError> {
    let mut tokens = Vec::new();
    let mut start = if text.starts_with('\u{feff}') { 3 } else { 0 };
    let mut line = 1u32;
    loop {
        let rest = &text[start..];
        let bytes = rest.as_bytes();
        let error = |cause: String| ParseError { line, cause };
        let (kind, length) = match bytes {
            [] => (Some(Kind::End), 0),
            [b'/', b'/', ..] | [b'#', ..] => (None, rest.find('\n').unwrap_or(rest.len())),
            [b'/', b'*', ..] => match rest[2..].find("*/") {
                Some(inner) => (None, inner + 4),
                None => return Err(error("a comment is never closed".into())),
            },
            [b, ..] if b.is_ascii_whitespace() || *b == 0 => (None, 1),
            [b'"', ..] => match quoted_length(bytes) {
                Some(length) => (Some(Kind::Quoted), length),
                None => return Err(error("a string is never closed".into())),
            },
            [b'0'..=b'9', ..] => (Some(Kind::Number), number_length(bytes)),
            [b'.', b, ..] if is_word(*b) => (Some(Kind::Dotted), dotted_length(bytes)),
            [b'%', b, ..] | [b, ..] if is_word(*b) => (Some(Kind::Name), 1 + word_length(&bytes[1..])),
            [b, ..] if b.is_ascii_punctuation() => (Some(Kind::Punctuation), 1),
            _ => {
                let character = rest.chars().next().unwrap_or_default();
                return Err(error(format!("unexpected character {character:?}")));
            }
        };
        let text = &rest[..length];
        match kind {
            Some(kind) => tokens.push(Token { kind, text, start, line }),
            None => line = line.saturating_add(text.matches('\n').count() as u32),
        }
        if kind == Some(Kind::End) {
            return Ok(tokens);
        }
        start += length;
    }
}
