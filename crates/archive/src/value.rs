//! Numbers in a manifest: an integer, or arithmetic in postfix order, which needs no recursion to read.

use std::collections::HashMap;
use std::fmt::Write;

use graphlaunch_ir::{Expr, Number, Operator, Var};
use serde::{Deserialize, Serialize};

const MAX_DEPTH: usize = 256;
const MAX_LENGTH: usize = 1 << 16;

const OPERATORS: [(&str, Operator); 7] = [
    ("+", Operator::Add),
    ("-", Operator::Subtract),
    ("*", Operator::Multiply),
    ("/", Operator::Divide),
    ("%", Operator::Remainder),
    ("min", Operator::Min),
    ("max", Operator::Max),
];

/// A stored number, which may depend on parameters and loop indices.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a value is a 64-bit integer or a string")]
pub enum Value {
    /// A constant that fits in 64 bits.
    Integer(i64),
    /// Words with one space between them.
    Postfix(String),
}

/// What `p0` and `i0` stand for while a manifest is read.
#[derive(Default)]
pub struct Variables {
    /// One for each of the manifest's parameters.
    pub parameters: Vec<Var>,
    /// A graph that was nested twice has the same loops twice.
    indices: HashMap<usize, Var>,
    /// The indices of the enclosing loops.
    open: Vec<usize>,
}

impl Variables {
    /// Fresh variables for this many parameters, outside any loop.
    pub fn new(parameters: usize) -> Self {
        Self { parameters: (0..parameters).map(|_| Var::fresh()).collect(), ..Self::default() }
    }

    /// Opens the loop that has this index, and gives its variable.
    pub fn enter(&mut self, index: usize) -> Result<Var, String> {
        if self.open.contains(&index) {
            return Err(format!("a loop inside loop {index} has the same index"));
        }
        self.open.push(index);
        Ok(*self.indices.entry(index).or_insert_with(Var::fresh))
    }

    /// Closes the innermost loop.
    pub fn leave(&mut self) {
        self.open.pop();
    }

    fn leaf(&self, word: &str) -> Option<Expr> {
        let numbered = |letter| word.strip_prefix(letter)?.parse::<usize>().ok();
        if let Some(number) = numbered('p') {
            return self.parameters.get(number).copied().map(Expr::Var);
        }
        if let Some(number) = numbered('i') {
            return self.open.contains(&number).then(|| Expr::Var(self.indices[&number]));
        }
        let number = match word.strip_prefix("nan:") {
            Some(bits) => Number::Real(f64::from_bits(u64::from_str_radix(bits, 16).ok()?)),
            None if word.contains(['.', 'e', 'f']) => Number::Real(word.parse().ok()?),
            None => Number::Int(word.parse().ok()?),
        };
        Some(Expr::Number(number))
    }
}

fn too_large() -> String {
    format!("an expression passes the limit of {MAX_LENGTH} characters, or of {MAX_DEPTH} operations deep")
}

impl Value {
    /// `spell` gives the word for a variable.
    pub fn encode(expr: &Expr, spell: &impl Fn(Var) -> String) -> Result<Self, String> {
        if let Expr::Number(Number::Int(whole)) = expr
            && let Ok(small) = i64::try_from(*whole)
        {
            return Ok(Self::Integer(small));
        }
        if !has_words_for(expr) {
            return Err("an archive cannot hold `<<`, `>>` or `pow` of a loop index or a parameter; \
                        multiply or divide instead, or compute it in the kernel"
                .into());
        }
        let mut text = String::new();
        write_words(expr, spell, 1, &mut text).map_err(|_| too_large())?;
        text.pop();
        Ok(Self::Postfix(text))
    }

    /// The expression, if it is well formed and uses only parameters and the indices of open loops.
    pub fn decode(&self, variables: &Variables) -> Result<Expr, String> {
        let text = match self {
            Self::Integer(whole) => return Ok(Expr::int(*whole)),
            Self::Postfix(text) if text.len() > MAX_LENGTH => return Err(too_large()),
            Self::Postfix(text) => text,
        };
        let malformed = || format!("{text:?} is not an expression of numbers, parameters and open loops");
        let mut stack: Vec<(Expr, usize)> = Vec::new();
        for word in text.split(' ') {
            let mut pop = || stack.pop().ok_or_else(malformed);
            let (expr, depth) = if let Some((_, operator)) = OPERATORS.iter().find(|(name, _)| *name == word)
            {
                let (right, left) = (pop()?, pop()?);
                (left.0.binary(*operator, right.0), left.1.max(right.1))
            } else if word == "sqrt" {
                pop().map(|(value, depth)| (value.sqrt(), depth))?
            } else if let Some(limit) = word.strip_prefix("<=") {
                let limit: i128 = limit.parse().map_err(|_| malformed())?;
                pop().map(|(value, depth)| (value.at_most(limit), depth))?
            } else {
                (variables.leaf(word).ok_or_else(malformed)?, 0)
            };
            if depth == MAX_DEPTH {
                return Err(too_large());
            }
            stack.push((expr, depth + 1));
        }
        stack.pop().filter(|_| stack.is_empty()).map(|(expr, _)| expr).ok_or_else(malformed)
    }

    /// The number, if it uses no variable.
    pub fn constant(&self) -> Result<Number, String> {
        self.decode(&Variables::default())?.constant().ok_or_else(|| "a plain number has no value".into())
    }
}

/// Whether the format has every operator of `expr`.
fn has_words_for(expr: &Expr) -> bool {
    match expr {
        Expr::Number(_) | Expr::Var(_) => true,
        Expr::Binary(operator, pair) => {
            OPERATORS.iter().any(|(_, known)| known == operator)
                && has_words_for(&pair.0)
                && has_words_for(&pair.1)
        }
        Expr::Sqrt(value) | Expr::AtMost(value, _) => has_words_for(value),
    }
}

fn write_words(
    expr: &Expr,
    spell: &impl Fn(Var) -> String,
    depth: usize,
    text: &mut String,
) -> std::fmt::Result {
    if depth > MAX_DEPTH || text.len() > MAX_LENGTH {
        return Err(std::fmt::Error);
    }
    let mut operand = |inner: &Expr| write_words(inner, spell, depth + 1, text);
    match expr {
        Expr::Number(Number::Real(real)) if real.is_nan() => write!(text, "nan:{:016x} ", real.to_bits()),
        Expr::Number(Number::Real(real)) => write!(text, "{real:?} "),
        Expr::Number(Number::Int(whole)) => write!(text, "{whole} "),
        Expr::Var(var) => write!(text, "{} ", spell(*var)),
        Expr::Binary(operator, pair) => {
            operand(&pair.0).and_then(|()| operand(&pair.1))?;
            let (name, _) = OPERATORS.iter().find(|(_, known)| known == operator).ok_or(std::fmt::Error)?;
            write!(text, "{name} ")
        }
        Expr::Sqrt(value) => operand(value).and_then(|()| write!(text, "sqrt ")),
        Expr::AtMost(value, limit) => operand(value).and_then(|()| write!(text, "<={limit} ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_kind_and_bits() {
        let reals =
            [0.0, -0.0, 0.1, 1e300, 5e-324, 1e16, f64::NEG_INFINITY, f64::from_bits(0xfff8 << 48 | 5)];
        let integers = [0, -1, u64::MAX.into(), i128::MIN];
        let bits = |number| match number {
            Number::Real(real) => Err(real.to_bits()),
            Number::Int(whole) => Ok(whole),
        };
        for number in reals.map(Number::Real).into_iter().chain(integers.map(Number::Int)) {
            let json = serde_json::to_string(&Value::encode(&Expr::Number(number), &|_| "".into()).unwrap());
            let read = serde_json::from_str::<Value>(&json.unwrap()).unwrap().constant().unwrap();
            assert_eq!(bits(read), bits(number));
        }
    }

    #[test]
    fn malformed_expressions_are_refused() {
        let deep = format!("p0{}", " sqrt".repeat(MAX_DEPTH));
        for text in ["", "1 2", "1 +", "p1", "i0", "1 <=x", "1  2 +", "NaN", "0x10", &deep] {
            assert!(Value::Postfix(text.into()).decode(&Variables::new(1)).is_err(), "{text}");
        }
    }
}
