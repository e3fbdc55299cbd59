//! Expressions, such as `0.016 / n`, and slices, such as `wall[t, 1:]`, as plans write them.
//! The new value of an archive's parameter is written the same way.

use graphlaunch_ir::{Expr, Number, Operator};

use graphlaunch_names::suggest;

/// The most characters in an expression or a slice.
const MAX_LENGTH: usize = 10_000;
/// How deep operations and brackets may nest. Each operator of a chain such as `a + b + c` counts.
const MAX_DEPTH: usize = 100;

/// What the index of the innermost loop is called.
pub const INNERMOST: &str = "$step";

type Parsed<T> = Result<T, String>;

/// A range of bytes in a plan's text.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first byte.
    pub start: usize,
    /// The byte after the last.
    pub end: usize,
}

impl From<std::ops::Range<usize>> for Span {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

/// A word of the plan, and where it stands.
#[derive(Clone, Debug)]
pub struct Name {
    /// The word.
    pub text: String,
    /// Where it stands.
    pub span: Span,
}

/// An expression whose names have not been looked up.
#[derive(Clone, Debug)]
pub struct Expression {
    term: Term,
    /// Where it stands.
    pub span: Span,
}

#[derive(Clone, Debug)]
enum Term {
    Number(Number),
    Name(String),
    /// With the depth of the tree.
    Binary(Operator, Box<[Term; 2]>, usize),
    Sqrt(Box<Term>, usize),
}

/// A buffer or a variable, or a slice of one.
#[derive(Clone, Debug)]
pub struct Place {
    /// The buffer or the variable.
    pub name: Name,
    /// One index for each of the first axes.
    pub indices: Vec<Expression>,
    /// The start and end along the next axis.
    pub range: Option<[Option<Expression>; 2]>,
}

impl Expression {
    /// One that is a plain number.
    pub fn number(number: Number, span: Span) -> Self {
        Self { term: Term::Number(number), span }
    }

    /// Parses `text`, which stands at `span`.
    pub fn parse(text: &str, span: Span) -> Parsed<Self> {
        let mut parser = Parser::new(text, span)?;
        let expression = parser.expression()?;
        parser.end().map(|()| expression)
    }

    /// The numbers and names that it is made of.
    fn leaves(&self) -> Vec<&Term> {
        let (mut leaves, mut pending) = (Vec::new(), vec![&self.term]);
        while let Some(term) = pending.pop() {
            match term {
                Term::Number(_) | Term::Name(_) => leaves.push(term),
                Term::Binary(_, pair, _) => pending.extend(pair.iter().rev()),
                Term::Sqrt(value, _) => pending.push(value),
            }
        }
        leaves
    }

    /// The names that it uses.
    pub fn names(&self) -> Vec<&str> {
        let leaves = self.leaves().into_iter();
        leaves
            .filter_map(|leaf| if let Term::Name(name) = leaf { Some(name.as_str()) } else { None })
            .collect()
    }

    /// A bound on its numbers and names, and on its depth.
    pub fn size(&self) -> usize {
        self.leaves().len().max(self.term.depth())
    }

    /// The expression, given what each name stands for. One that uses no index comes out as a number.
    pub fn resolve(&self, meaning: &impl Fn(&str) -> Option<Expr>) -> Parsed<Expr> {
        let expr = self.term.resolve(meaning)?;
        let mut varies = false;
        expr.each_var(&mut |_| varies = true);
        if varies {
            Ok(expr)
        } else {
            expr.eval(&|_| None).map(Expr::Number).map_err(|cause| cause.to_string())
        }
    }
}

impl Term {
    fn depth(&self) -> usize {
        match self {
            Self::Number(_) | Self::Name(_) => 0,
            Self::Binary(_, _, depth) | Self::Sqrt(_, depth) => *depth,
        }
    }

    fn binary(self, operator: Operator, right: Self) -> Parsed<Self> {
        let depth = deeper(self.depth().max(right.depth()))?;
        Ok(Self::Binary(operator, Box::new([self, right]), depth))
    }

    fn resolve(&self, meaning: &impl Fn(&str) -> Option<Expr>) -> Parsed<Expr> {
        Ok(match self {
            Self::Number(number) => Expr::Number(*number),
            Self::Name(name) => meaning(name).ok_or_else(|| format!("`{name}` has no value here"))?,
            Self::Binary(operator, pair, _) => {
                pair[0].resolve(meaning)?.binary(*operator, pair[1].resolve(meaning)?)
            }
            Self::Sqrt(value, _) => value.resolve(meaning)?.sqrt(),
        })
    }
}

impl Place {
    /// Parses `text`, which stands at `span`.
    pub fn parse(text: &str, span: Span) -> Parsed<Self> {
        let mut parser = Parser::new(text, span)?;
        let name = parser.word().ok_or_else(|| parser.expected("a buffer's name"))?;
        let mut place = Self { name: Name { text: name.into(), span }, indices: Vec::new(), range: None };
        let mut is_open = parser.eat('[');
        while is_open {
            let start = if parser.rest.starts_with(':') { None } else { Some(parser.expression()?) };
            if parser.eat(':') {
                let end =
                    if parser.rest.starts_with([']', ',', ':']) { None } else { Some(parser.expression()?) };
                place.push_range(start, end)?;
                if parser.rest.starts_with(':') {
                    return Err("a slice must be contiguous, so it cannot have a stride".into());
                }
            } else if place.range.is_some() {
                return Err(NOT_CONTIGUOUS.into());
            } else {
                place.indices.extend(start);
            }
            if !parser.eat(',') {
                parser.expect(']')?;
                // `a[i][j]` is `a[i, j]`.
                is_open = place.range.is_none() && parser.eat('[');
            }
        }
        parser.end().map(|()| place)
    }

    fn push_range(&mut self, start: Option<Expression>, end: Option<Expression>) -> Parsed<()> {
        match (&self.range, start, end) {
            (None, start, end) => self.range = Some([start, end]),
            (Some(_), None, None) => {}
            _ => return Err(NOT_CONTIGUOUS.into()),
        }
        Ok(())
    }

    /// Whether it has no index and no range.
    pub fn is_whole(&self) -> bool {
        self.indices.is_empty() && self.range.is_none()
    }

    /// Its indices, and the ends of its range.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.indices.iter().chain(self.range.iter().flatten().flatten())
    }
}

const NOT_CONTIGUOUS: &str = "a slice must be contiguous: after a range, only `:` may follow";

/// The value of a constant that needs no declaration.
pub fn built_in(name: &str) -> Option<Number> {
    (name == "pi").then_some(Number::Real(std::f64::consts::PI))
}

/// A number, or arithmetic on numbers.
pub fn parse_number(text: &str) -> Parsed<Number> {
    let expr = Expression::parse(text, (0..0).into())?.resolve(&|name| built_in(name).map(Expr::Number))?;
    expr.eval(&|_| None).map_err(|cause| cause.to_string())
}

/// Whether expressions can refer to something called `name`.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_') && name.chars().all(is_word)
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn deeper(depth: usize) -> Parsed<usize> {
    if depth < MAX_DEPTH {
        return Ok(depth + 1);
    }
    Err(format!("the expression nests deeper than the limit of {MAX_DEPTH}; make its parts constants"))
}

struct Parser<'a> {
    /// What is left, without leading space.
    rest: &'a str,
    span: Span,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, span: Span) -> Parsed<Self> {
        if text.chars().nth(MAX_LENGTH).is_some() {
            return Err(format!("the expression is longer than the limit of {MAX_LENGTH} characters"));
        }
        Ok(Self { rest: text.trim(), span, depth: 0 })
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, symbol: char) -> bool {
        let is_next = self.rest.starts_with(symbol);
        self.take(if is_next { symbol.len_utf8() } else { 0 });
        is_next
    }

    fn expected(&self, wanted: &str) -> String {
        let next: String = self.rest.chars().take(20).collect();
        match next.as_str() {
            "" => format!("expected {wanted} at the end of the expression"),
            power if power.starts_with('^') || power.starts_with("**") => {
                "an expression has no powers written so; use `pow(x, y)`".into()
            }
            _ => format!("expected {wanted} before `{next}`"),
        }
    }

    fn expect(&mut self, symbol: char) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn end(&self) -> Parsed<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected("an operator or the end")) }
    }

    /// A name, which may be `$step` or have a C++ namespace.
    fn word(&mut self) -> Option<&'a str> {
        let mut rest = self.rest.strip_prefix(|c: char| c.is_alphabetic() || c == '_' || c == '$')?;
        loop {
            rest = rest.trim_start_matches(is_word);
            match rest.strip_prefix("::").filter(|inner| inner.starts_with(char::is_alphabetic)) {
                Some(inner) => rest = inner,
                None => return Some(self.take(self.rest.len() - rest.len())),
            }
        }
    }

    fn expression(&mut self) -> Parsed<Expression> {
        Ok(Expression { term: self.shift()?, span: self.span })
    }

    /// Shifts bind less tightly than sums, as in C.
    fn shift(&mut self) -> Parsed<Term> {
        self.chain(&[("<<", Operator::ShiftLeft), (">>", Operator::ShiftRight)], Self::sum)
    }

    fn sum(&mut self) -> Parsed<Term> {
        self.chain(&[("+", Operator::Add), ("-", Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed<Term> {
        self.chain(
            &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)],
            Self::factor,
        )
    }

    fn chain(
        &mut self,
        operators: &[(&str, Operator)],
        operand: fn(&mut Self) -> Parsed<Term>,
    ) -> Parsed<Term> {
        let mut term = operand(self)?;
        while !self.rest.starts_with("**")
            && let Some((symbol, operator)) =
                operators.iter().find(|(symbol, _)| self.rest.starts_with(symbol))
        {
            self.take(symbol.len());
            term = term.binary(*operator, operand(self)?)?;
        }
        Ok(term)
    }

    fn factor(&mut self) -> Parsed<Term> {
        self.depth = deeper(self.depth)?;
        let term = if self.eat('-') {
            // Subtracting from zero would lose the sign of `-0.0`.
            Term::Number(Number::Int(-1)).binary(Operator::Multiply, self.factor()?)?
        } else if self.eat('+') {
            self.factor()?
        } else if self.eat('(') {
            let inner = self.shift()?;
            self.expect(')').map(|()| inner)?
        } else if let Some(word) = self.word() {
            if self.eat('(') { self.call(word)? } else { Term::Name(word.into()) }
        } else {
            Term::Number(self.number()?)
        };
        self.depth -= 1;
        Ok(term)
    }

    fn call(&mut self, function: &str) -> Parsed<Term> {
        let mut term = self.shift()?;
        match function {
            "sqrt" => {
                let depth = deeper(term.depth())?;
                term = Term::Sqrt(Box::new(term), depth);
            }
            "pow" => {
                self.expect(',')?;
                term = term.binary(Operator::Power, self.shift()?)?;
            }
            "min" | "max" => {
                let operator = if function == "min" { Operator::Min } else { Operator::Max };
                self.expect(',')?;
                term = term.binary(operator, self.shift()?)?;
                while self.eat(',') {
                    term = term.binary(operator, self.shift()?)?;
                }
            }
            _ => {
                let hint = suggest(function, ["min", "max", "pow", "sqrt"]);
                return Err(format!("there is no function `{function}`; {hint}"));
            }
        }
        self.expect(')').map(|()| term)
    }

    fn number(&mut self) -> Parsed<Number> {
        if !self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return Err(self.expected("a number or a name"));
        }
        let (is_hex, mut last) = (self.rest.starts_with("0x"), ' ');
        let ends = self.rest.find(|c: char| {
            let is_exponent_sign = matches!((last, c), ('e' | 'E', '+' | '-')) && !is_hex;
            last = c;
            !(is_word(c) || c == '.' || is_exponent_sign)
        });
        let written = self.take(ends.unwrap_or(self.rest.len()));
        let digits = written.replace('_', "");
        let number = match digits.strip_prefix("0x") {
            Some(hex) => i128::from_str_radix(hex, 16).ok().map(Number::Int),
            None if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.parse().ok().map(Number::Int),
            None => digits.parse().ok().filter(|real: &f64| real.is_finite()).map(Number::Real),
        };
        number.ok_or_else(|| format!("`{written}` is not a number, or is out of range"))
    }
}
