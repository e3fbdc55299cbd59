//! What can be learnt from a formula's text without parsing C.

/// A word or a sign of the text. Comments are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token<'a> {
    Word(&'a str),
    Literal(&'a str),
    Sign(char),
}

/// The farthest that a stencil may reach, which keeps index arithmetic from overflowing.
const MAX_OFFSET: i64 = 1 << 20;

/// Words whose meaning would change with the shape of the generated kernel.
const THREAD_WORDS: &[&str] =
    &["threadIdx", "blockIdx", "blockDim", "gridDim", "__shared__", "__syncthreads"];

/// Words that could hang, trap or have a side effect if the text ran on values that no cell ever holds.
const SIDE_EFFECT_WORDS: &[&str] =
    &["for", "while", "goto", "assert", "printf", "asm", "__trap", "reinterpret_cast", "static", "volatile"];

/// Functions and keywords that cost about one instruction when a bracket follows them.
const CHEAP_CALLS: &[&str] = &[
    "min",
    "max",
    "abs",
    "fmin",
    "fmax",
    "fabs",
    "fminf",
    "fmaxf",
    "fabsf",
    "fma",
    "fmaf",
    "if",
    "return",
    "float",
    "double",
    "int",
    "gl_ftz_add",
    "gl_ftz_sub",
    "gl_ftz_mul",
    "gl_ftz_flush",
    "gl_veil",
    "gl_to_f16",
    "gl_from_f16",
];

/// A formula's text, in tokens.
pub(crate) struct Text<'a>(Vec<Token<'a>>);

/// One way in which the text uses a name: bare, or with these offsets.
pub(crate) type Use = Option<Vec<i64>>;

impl<'a> Text<'a> {
    /// Refuses text that would damage the code around it.
    pub fn read(text: &'a str) -> Result<Self, String> {
        let tokens = tokens(text)?;
        if tokens.is_empty() {
            return Err("the formula is empty".into());
        }
        let mut open = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            match *token {
                Token::Sign('(') => open.push(')'),
                Token::Sign('[') => open.push(']'),
                Token::Sign('{') => open.push('}'),
                Token::Sign(close @ (')' | ']' | '}')) if open.pop() != Some(close) => {
                    return Err(format!("the formula has a `{close}` that closes nothing"));
                }
                Token::Sign('#') if tokens.get(at + 1) != Some(&Token::Word("pragma")) => {
                    return Err("a formula cannot hold preprocessor directives, apart from #pragma".into());
                }
                Token::Word(word) if THREAD_WORDS.contains(&word) => {
                    return Err(format!("a formula cannot use `{word}`; a cell's indices are i0, i1 and i2"));
                }
                _ => {}
            }
        }
        match open.pop() {
            Some(close) => Err(format!("the formula lacks a closing `{close}`")),
            None => Ok(Self(tokens)),
        }
    }

    /// Whether it is a function body rather than an expression.
    pub fn is_body(&self) -> bool {
        self.0.contains(&Token::Word("return"))
    }

    /// Whether it is harmless to evaluate on any values, as a tile does in its halo.
    pub fn is_harmless(&self) -> bool {
        !self.0.iter().any(|token| match token {
            Token::Word(word) => SIDE_EFFECT_WORDS.contains(word),
            other => *other == Token::Sign('['),
        })
    }

    /// The distinct uses of `name`, in the order of their first appearance.
    pub fn uses(&self, name: &str) -> Result<Vec<Use>, String> {
        let mut uses = Vec::new();
        for at in (0..self.0.len()).filter(|at| self.0[*at] == Token::Word(name)) {
            if matches!(self.0[..at], [.., Token::Sign('.')] | [.., Token::Sign(':'), Token::Sign(':')]) {
                continue;
            }
            let found = match &self.0[at + 1..] {
                [Token::Sign('('), rest @ ..] => Some(offsets(rest).ok_or_else(|| {
                    format!(
                        "the offsets of `{name}` must be whole numbers written out, as in `{name}(-1, 0)`, \
                         and at most {MAX_OFFSET}"
                    )
                })?),
                _ => None,
            };
            if !uses.contains(&found) {
                uses.push(found);
            }
        }
        Ok(uses)
    }

    /// A guess at the instructions of one evaluation. Brackets after one of `names` hold offsets.
    pub fn instructions(&self, names: &[&str]) -> f64 {
        let (mut total, mut in_offsets) = (0.0, false);
        for (at, token) in self.0.iter().enumerate() {
            let is_called = self.0.get(at + 1) == Some(&Token::Sign('('));
            total += match *token {
                Token::Sign(')') if in_offsets => {
                    in_offsets = false;
                    0.0
                }
                _ if in_offsets => 0.0,
                Token::Word(word) if is_called && names.contains(&word) => {
                    in_offsets = true;
                    0.0
                }
                Token::Word("for" | "while") => 100.0,
                Token::Word(word) if is_called && CHEAP_CALLS.contains(&word) => 1.0,
                Token::Word(_) if is_called => 20.0,
                Token::Sign('/' | '%') => 10.0,
                Token::Sign('+' | '-' | '*' | '?' | '^') => 1.0,
                Token::Sign('<' | '>' | '&' | '|') => 0.5,
                _ => 0.0,
            };
        }
        f64::max(total, 1.0)
    }
}

/// The signed decimal integers from here to the closing bracket.
fn offsets(tokens: &[Token]) -> Option<Vec<i64>> {
    let end = tokens.iter().position(|token| *token == Token::Sign(')'))?;
    let offset = |tokens: &[Token]| {
        let (sign, digits) = match tokens {
            [Token::Literal(digits)] | [Token::Sign('+'), Token::Literal(digits)] => (1, *digits),
            [Token::Sign('-'), Token::Literal(digits)] => (-1, *digits),
            _ => return None,
        };
        let is_octal = digits.len() > 1 && digits.starts_with('0');
        digits.parse::<i64>().ok().filter(|size| *size <= MAX_OFFSET && !is_octal).map(|size| sign * size)
    };
    tokens[..end].split(|token| *token == Token::Sign(',')).map(offset).collect()
}

fn tokens(text: &str) -> Result<Vec<Token<'_>>, String> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let until = |stop: &dyn Fn(char) -> bool| rest.find(stop).unwrap_or(rest.len());
        let length = if rest.starts_with("//") {
            until(&|c| c == '\n')
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.find("*/").ok_or("the formula has a comment that never ends")? + 4
        } else if first == '"' || first == '\'' {
            let mut escaped = false;
            let closes = |c: char| {
                let closes = c == first && !escaped;
                escaped = c == '\\' && !escaped;
                closes
            };
            let length = rest[1..].find(closes).ok_or("the formula has a quotation that never ends")? + 2;
            tokens.push(Token::Literal(&rest[..length]));
            length
        } else if first.is_ascii_digit() {
            let length = until(&|c| !is_word(c) && c != '.' && c != '\'');
            tokens.push(Token::Literal(&rest[..length]));
            length
        } else if is_word(first) {
            let length = until(&|c| !is_word(c));
            tokens.push(Token::Word(&rest[..length]));
            length
        } else {
            tokens.push(Token::Sign(first));
            first.len_utf8()
        };
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_skip_comments_members_and_literals() {
        let text = Text::read("f(-1, +2) /* f(9) */ + v.f + 1.f + f * f( -1,2 ) + 'f' // f(3)").unwrap();
        assert_eq!(text.uses("f").unwrap(), [Some(vec![-1, 2]), None]);
    }

    #[test]
    fn offsets_cost_nothing() {
        assert_eq!(Text::read("t(-1, 0) + t(+1, 0) * 2").unwrap().instructions(&["t"]), 2.0);
    }
}
