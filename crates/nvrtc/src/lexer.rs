//! Splits C++ into tokens, without preprocessing it. Any text is accepted.

use std::ops::Range;

use crate::text::is_word;

#[derive(Clone, Debug)]
pub(crate) struct Token<'a> {
    /// A word, a literal, or one character of punctuation.
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_identifier(&self) -> bool {
        self.text.chars().all(is_word) && !self.text.starts_with(|c: char| c.is_ascii_digit())
    }
}

#[derive(Default)]
pub(crate) struct Lexed<'a> {
    /// The tokens outside preprocessor directives.
    pub code: Vec<Token<'a>>,
    /// The tokens of each directive, from its `#`.
    pub directives: Vec<Vec<Token<'a>>>,
}

pub(crate) fn lex(text: &str) -> Lexed<'_> {
    let mut lexed = Lexed::default();
    let mut directive: Option<Vec<Token>> = None;
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        if let Some(length) = blank_length(rest, first) {
            if first == '\n' {
                lexed.directives.extend(directive.take());
            }
            at += length;
            continue;
        }
        let token = Token { text: &rest[..token_length(rest, first)], start: at };
        at = token.end();
        match &mut directive {
            Some(tokens) => tokens.push(token),
            None if first == '#' => directive = Some(vec![token]),
            None => lexed.code.push(token),
        }
    }
    lexed.directives.extend(directive);
    lexed
}

/// The length of the white space, comment or line continuation that `rest` starts with.
fn blank_length(rest: &str, first: char) -> Option<usize> {
    if rest.starts_with("//") {
        Some(
            rest.match_indices('\n')
                .map(|(at, _)| at)
                .find(|&at| !rest[..at].ends_with('\\'))
                .unwrap_or(rest.len()),
        )
    } else if let Some(comment) = rest.strip_prefix("/*") {
        Some(comment.find("*/").map_or(rest.len(), |at| at + 4))
    } else if rest.starts_with("\\\n") {
        Some(2)
    } else {
        first.is_whitespace().then(|| first.len_utf8())
    }
}

fn token_length(rest: &str, first: char) -> usize {
    if first == '"' || first == '\'' {
        return quoted_length(rest, first);
    }
    if !is_word(first) {
        return first.len_utf8();
    }
    // A number may have `'` between its digits.
    let length = rest.find(|c| !(is_word(c) || c == '\'' && first.is_ascii_digit())).unwrap_or(rest.len());
    let raw = matches!(&rest[..length], "R" | "LR" | "uR" | "UR" | "u8R");
    match rest[length..].strip_prefix('"').and_then(|tail| tail.split_once('(')) {
        Some((delimiter, _)) if raw => {
            let close = format!("){delimiter}\"");
            rest.find(&close).map_or(rest.len(), |at| at + close.len())
        }
        _ => length,
    }
}

/// An unclosed literal, such as an apostrophe under `#if 0`, ends with its line.
fn quoted_length(rest: &str, quote: char) -> usize {
    let mut characters = rest.char_indices().skip(1);
    while let Some((at, c)) = characters.next() {
        match c {
            '\\' => drop(characters.next()),
            '\n' => return at,
            _ if c == quote => return at + 1,
            _ => {}
        }
    }
    rest.len()
}

/// Overwrites the code in `span` with spaces. Directives, comments and every position stay as they are.
pub(crate) fn blank(text: &mut String, span: Range<usize>) {
    let tokens: Vec<_> = lex(&text[span.clone()]).code.iter().map(|token| token.start..token.end()).collect();
    for token in tokens {
        overwrite(text, span.start + token.start..span.start + token.end);
    }
}

/// Overwrites all of `span` with spaces. Every line and position stays where it is.
pub(crate) fn overwrite(text: &mut String, span: Range<usize>) {
    let spaces: String =
        text[span.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect();
    text.replace_range(span, &spaces);
}
