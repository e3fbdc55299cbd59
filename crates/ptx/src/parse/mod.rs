//! Text to syntax tree. Time and memory are linear in the text, and recursion is bounded.

mod function;
mod lexer;
mod operand;
mod variable;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::{Directive, Module, SourceLocation, SourcePoint, Space};
use lexer::{Kind, Token};

/// Why some text is not PTX.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// The line of the text, from 1.
    pub line: u32,
    /// What is wrong there.
    pub cause: String,
}

impl std::fmt::Display for ParseError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PTX line {}: {}", self.line, self.cause)
    }
}

impl std::error::Error for ParseError {}

type Result<T> = std::result::Result<T, ParseError>;

impl Module {
    /// Parses PTX text. Instructions and directives that this crate does not know are kept.
    pub fn parse(text: &str) -> Result<Module> {
        let parser = Parser {
            tokens: lexer::tokenize(text)?,
            position: 0,
            module: Module { address_size: 32, ..Module::default() },
            source: None,
            callers: HashMap::new(),
        };
        parser.module()
    }
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    /// Never moves beyond the last token, which marks the end.
    position: usize,
    module: Module,
    /// What the latest `.loc` said.
    source: Option<SourceLocation>,
    /// The calls through which each place of this function was last inlined.
    callers: HashMap<SourcePoint, Arc<[SourcePoint]>>,
}

impl<'a> Parser<'a> {
    fn module(mut self) -> Result<Module> {
        self.version()?;
        while self.peek().kind != Kind::End {
            self.item()?;
        }
        // A list left open would swallow whatever is appended to the module.
        if self.tokens[self.position - 1].text == "," {
            return Err(self.expected("more after `,`"));
        }
        Ok(self.module)
    }

    fn version(&mut self) -> Result<()> {
        self.expect(".version")?;
        let token = self.peek();
        let numbers = token.text.split_once('.');
        self.module.version = numbers
            .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| self.expected("a version such as 8.0"))?;
        self.module.version_span = self.advance().span();
        Ok(())
    }

    fn item(&mut self) -> Result<()> {
        let first = self.peek();
        let mut is_extern = false;
        while let Some("visible" | "extern" | "weak" | "common") = self.peek().dotted() {
            is_extern |= self.advance().text == ".extern";
        }
        match self.peek().dotted() {
            Some("target") => self.target()?,
            Some("address_size") => {
                self.advance();
                self.module.address_size = self.unsigned()?;
            }
            Some("file") => self.file()?,
            Some("section") => {
                self.balanced_until(&["{"])?;
                self.skip_group()?;
            }
            Some("entry" | "func") => {
                let function = self.function(first, is_extern)?;
                self.module.functions.push(function);
            }
            Some(word) if Space::from_name(word).is_some() => {
                let variables = self.variables(is_extern)?;
                self.module.variables.extend(variables);
            }
            Some(_) => {
                let directive = self.directive()?;
                self.module.directives.push(directive);
            }
            None if self.eat(";") => {}
            None => return Err(self.expected("a directive")),
        }
        Ok(())
    }

    fn target(&mut self) -> Result<()> {
        self.advance();
        self.module.target_span = self.peek().span();
        loop {
            let name = self.take(Kind::Name, "a target such as sm_90")?;
            self.module.target.push(name.text.to_owned());
            if !self.eat(",") {
                return Ok(());
            }
        }
    }

    fn file(&mut self) -> Result<()> {
        self.advance();
        let number = self.unsigned()?;
        let quoted = self.take(Kind::Quoted, "a file name")?.text;
        self.module.files.insert(number, unescape(&quoted[1..quoted.len() - 1]));
        // The time stamp and the size.
        while self.eat(",") {
            self.advance();
        }
        Ok(())
    }

    /// A directive of no special form. Unknown ones end with a semicolon or with their line.
    fn directive(&mut self) -> Result<Directive> {
        let start = self.position;
        let first = self.advance();
        if matches!(first.text, ".branchtargets" | ".calltargets" | ".callprototype" | ".alias") {
            self.balanced_until(&[";"])?;
        }
        let mut line = first.line;
        while !self.eat(";") {
            let token = self.peek();
            if token.kind == Kind::End || token.line > line || matches!(token.text, "{" | "}") {
                break;
            }
            if self.advance().text == "," {
                line = self.peek().line;
            }
        }
        Ok(self.directive_since(start))
    }

    fn directive_since(&self, start: usize) -> Directive {
        let first = self.tokens[start];
        let arguments = self.tokens[start + 1..self.position].iter().map(|t| t.text);
        Directive {
            name: first.text[1..].to_owned(),
            arguments: arguments.filter(|t| !matches!(*t, "," | ";")).map(str::to_owned).collect(),
            span: first.start..self.previous_end(),
        }
    }

    /// Moves to the first of `stops` outside brackets, and gives the tokens passed.
    fn balanced_until(&mut self, stops: &[&str]) -> Result<Range<usize>> {
        let start = self.position;
        loop {
            let token = self.peek();
            match token.text {
                text if stops.contains(&text) => return Ok(start..self.position),
                "(" | "[" | "{" => self.skip_group()?,
                ")" | "]" | "}" | "" => {
                    return Err(self.expected(&format!("`{}`", stops.join("` or `"))));
                }
                _ => self.position += 1,
            }
        }
    }

    /// Moves past a bracket and all that it encloses.
    fn skip_group(&mut self) -> Result<()> {
        let line = self.peek().line;
        let mut depth = 0usize;
        loop {
            match self.advance().text {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth = depth.saturating_sub(1),
                "" => return Err(ParseError { line, cause: "a bracket is never closed".into() }),
                _ => {}
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn peek(&self) -> Token<'a> {
        self.tokens[self.position]
    }

    fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.position += usize::from(token.kind != Kind::End);
        token
    }

    fn previous_end(&self) -> usize {
        self.tokens[self.position.saturating_sub(1)].end()
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text == text;
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn take(&mut self, kind: Kind, what: &str) -> Result<Token<'a>> {
        if self.peek().kind == kind { Ok(self.advance()) } else { Err(self.expected(what)) }
    }

    fn unsigned<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let value = operand::integer_literal(self.peek().text).and_then(|v| v.try_into().ok());
        let value = value.ok_or_else(|| self.expected("a whole number in range"))?;
        self.advance();
        Ok(value)
    }

    fn error(&self, cause: impl Into<String>) -> ParseError {
        ParseError { line: self.peek().line, cause: cause.into() }
    }

    fn expected(&self, what: &str) -> ParseError {
        match self.peek().text {
            "" => self.error(format!("expected {what}, but the text ends")),
            found => self.error(format!("expected {what}, found `{found:.40}`")),
        }
    }
}

/// Undoes the escapes of a file name, where bytes outside ASCII are written in octal.
fn unescape(text: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'), 4)
            }
            [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
            [byte, ..] => (byte, 1),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

#[cfg(test)]
mod tests;
