//! Arithmetic over loop indices and parameters, evaluated on the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Number;

/// A loop index or a parameter. It is unique in the process, so graphs nest without renumbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(u64);

impl Var {
    /// A variable unlike any other.
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A number that may depend on variables. Build it with the constructors, which fold constants.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// A constant.
    Number(Number),
    /// A variable's value.
    Var(Var),
    /// An operator on two values.
    Binary(Operator, Arc<(Expr, Expr)>),
    /// The square root.
    Sqrt(Arc<Expr>),
    /// The value itself, which must be a whole number from 0 to the limit: a bounds check.
    AtMost(Arc<Expr>, i128),
}

/// The operators on two values. On two integers they give an integer, dividing as C does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    /// Of whole numbers only, as is the next.
    ShiftLeft,
    /// It rounds down.
    ShiftRight,
    /// An integer to a negative power is real.
    Power,
}

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum EvalError {
    #[error("an expression divides by zero")]
    DivisionByZero,
    #[error("an integer in an expression overflows")]
    Overflow,
    #[error("an expression takes the square root of a negative number")]
    NegativeRoot,
    #[error("a shift needs two whole numbers, the second from 0 to {MAX_SHIFT}")]
    BadShift,
    #[error("a power in an expression is not a finite real number")]
    BadPower,
    #[error("{value} is out of range: it must be a whole number from 0 to {limit}")]
    OutOfRange { value: Number, limit: i128 },
    #[error("a loop index or a parameter has no value here")]
    Unbound,
}

/// The longest shift whose factor fits the integers of expressions.
const MAX_SHIFT: i128 = 126;

/// The least and the greatest value that an expression can take.
pub type Bounds = (Number, Number);

impl Operator {
    /// Applies the operator.
    pub fn apply(self, left: Number, right: Number) -> Result<Number, EvalError> {
        if matches!(self, Self::Divide | Self::Remainder) && right.as_real() == 0.0 {
            return Err(EvalError::DivisionByZero);
        }
        if let (Number::Int(a), Number::Int(b)) = (left, right) {
            let result = match self {
                Self::Add => a.checked_add(b),
                Self::Subtract => a.checked_sub(b),
                Self::Multiply => a.checked_mul(b),
                Self::Divide => a.checked_div(b),
                Self::Remainder => a.checked_rem(b),
                Self::Min => Some(a.min(b)),
                Self::Max => Some(a.max(b)),
                Self::ShiftLeft | Self::ShiftRight => return self.shift(left, right),
                Self::Power if b < 0 => return real_power(left.as_real(), right.as_real()),
                Self::Power => u32::try_from(b).ok().and_then(|exponent| a.checked_pow(exponent)),
            };
            return result.map(Number::Int).ok_or(EvalError::Overflow);
        }
        let (a, b) = (left.as_real(), right.as_real());
        Ok(Number::Real(match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::ShiftLeft | Self::ShiftRight => return self.shift(left, right),
            Self::Power => return real_power(a, b),
        }))
    }

    fn shift(self, value: Number, bits: Number) -> Result<Number, EvalError> {
        let bits = bits.as_whole().filter(|bits| (0..=MAX_SHIFT).contains(bits));
        let (value, bits) = value.as_whole().zip(bits).ok_or(EvalError::BadShift)?;
        let shifted =
            if self == Self::ShiftLeft { value.checked_mul(1 << bits) } else { Some(value >> bits) };
        shifted.map(Number::Int).ok_or(EvalError::Overflow)
    }

    fn bounds(self, left: Bounds, right: Bounds) -> Option<Bounds> {
        let zero = Number::Int(0);
        if matches!(self, Self::Divide | Self::Remainder)
            && right.0.as_real() <= 0.0
            && right.1.as_real() >= 0.0
        {
            return None;
        }
        if self == Self::Remainder {
            if left.0.as_real() < 0.0 || right.0.as_real() < 0.0 {
                return None;
            }
            return Some(match (left.1, right.1) {
                (Number::Int(most), Number::Int(divisor)) => (zero, Number::Int(most.min(divisor - 1))),
                _ => (Number::Real(0.0), Number::Real(right.1.as_real())),
            });
        }
        let are_integers =
            [left.0, left.1, right.0, right.1].iter().all(|bound| matches!(bound, Number::Int(_)));
        let is_monotonic = match self {
            Self::ShiftLeft | Self::ShiftRight => are_integers,
            Self::Power => are_integers && left.0.as_real() >= 0.0 && right.0.as_real() >= 0.0,
            _ => true,
        };
        if !is_monotonic {
            return None;
        }
        // The others are monotonic in each operand, so the extremes lie at the corners.
        let first = self.apply(left.0, right.0).ok()?;
        let mut bounds = (first, first);
        for (a, b) in [(left.0, right.0), (left.0, right.1), (left.1, right.0), (left.1, right.1)] {
            let corner = self.apply(a, b).ok().filter(|corner| corner.as_real().is_finite())?;
            bounds = (Self::Min.apply(bounds.0, corner).ok()?, Self::Max.apply(bounds.1, corner).ok()?);
        }
        Some(bounds)
    }
}

/// The least common multiple of two periods, capped at `u32::MAX`.
pub fn common_period(one: u64, other: u64) -> u64 {
    let (mut divisor, mut rest) = (one, other);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (one / divisor).saturating_mul(other).min(u32::MAX.into())
}

fn real_power(base: f64, exponent: f64) -> Result<Number, EvalError> {
    Some(base.powf(exponent)).filter(|power| power.is_finite()).map(Number::Real).ok_or(EvalError::BadPower)
}

fn square_root(value: Number) -> Result<Number, EvalError> {
    if value.as_real() < 0.0 {
        Err(EvalError::NegativeRoot)
    } else {
        Ok(Number::Real(value.as_real().sqrt()))
    }
}

fn in_range(value: Number, limit: i128) -> Result<Number, EvalError> {
    let whole = value.as_whole().filter(|whole| (0..=limit).contains(whole));
    whole.map(Number::Int).ok_or(EvalError::OutOfRange { value, limit })
}

impl Expr {
    /// An integer constant.
    pub fn int(value: impl TryInto<i128>) -> Self {
        Self::Number(Number::Int(value.try_into().unwrap_or(i128::MAX)))
    }

    /// `self operator right`.
    pub fn binary(self, operator: Operator, right: Self) -> Self {
        if let Some(Ok(number)) = self.constant().zip(right.constant()).map(|(a, b)| operator.apply(a, b)) {
            return Self::Number(number);
        }
        Self::Binary(operator, Arc::new((self, right))).folded()
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        Self::Sqrt(Arc::new(self)).folded()
    }

    /// This value, checked to be a whole number from 0 to `limit`.
    pub fn at_most(self, limit: impl TryInto<i128>) -> Self {
        let limit = limit.try_into().unwrap_or(i128::MAX);
        match self.constant().map(|value| in_range(value, limit)) {
            Some(Ok(number)) => Self::Number(number),
            _ => Self::AtMost(Arc::new(self), limit),
        }
    }

    /// A constant that has no value stays unfolded, and fails when it is evaluated.
    fn folded(self) -> Self {
        if let Self::Binary(operator, pair) = &self {
            match (operator, &pair.0, &pair.1) {
                (Operator::Add, same, Self::Number(Number::Int(0)))
                | (Operator::Add, Self::Number(Number::Int(0)), same @ (Self::AtMost(..) | Self::Var(_)))
                | (Operator::Multiply | Operator::Divide, same, Self::Number(Number::Int(1))) => {
                    return same.clone();
                }
                _ => {}
            }
        }
        let ready = match &self {
            Self::Binary(_, pair) => pair.0.constant().is_some() && pair.1.constant().is_some(),
            Self::Sqrt(value) | Self::AtMost(value, _) => value.constant().is_some(),
            Self::Number(_) | Self::Var(_) => false,
        };
        if ready && let Ok(number) = self.eval(&|_| None) { Self::Number(number) } else { self }
    }

    /// The value, if this is a constant.
    #[inline]
    pub fn constant(&self) -> Option<Number> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// The value, if this is a constant that can be a count or an offset.
    #[inline]
    pub fn count(&self) -> Option<u64> {
        self.constant()?.as_whole()?.try_into().ok()
    }

    /// The value, given those of the variables.
    pub fn eval(&self, value_of: &impl Fn(Var) -> Option<Number>) -> Result<Number, EvalError> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Var(var) => value_of(*var).ok_or(EvalError::Unbound),
            Self::Binary(operator, pair) => operator.apply(pair.0.eval(value_of)?, pair.1.eval(value_of)?),
            Self::Sqrt(value) => square_root(value.eval(value_of)?),
            Self::AtMost(value, limit) => in_range(value.eval(value_of)?, *limit),
        }
    }

    /// The value as a count or an offset.
    #[inline]
    pub fn eval_count(&self, value_of: &impl Fn(Var) -> Option<Number>) -> Result<u64, EvalError> {
        if let Some(count) = self.count().filter(|count| i64::try_from(*count).is_ok()) {
            return Ok(count);
        }
        let count = in_range(self.eval(value_of)?, i64::MAX.into())?;
        Ok(count.as_whole().unwrap_or_default() as u64)
    }

    /// Bounds on the value, if they prove that it has one wherever the variables lie within theirs.
    pub fn bounds(&self, bounds_of: &impl Fn(Var) -> Option<Bounds>) -> Option<Bounds> {
        match self {
            Self::Number(number) => Some((*number, *number)),
            Self::Var(var) => bounds_of(*var),
            Self::Binary(operator, pair) => {
                operator.bounds(pair.0.bounds(bounds_of)?, pair.1.bounds(bounds_of)?)
            }
            Self::Sqrt(value) => {
                let (least, most) = value.bounds(bounds_of)?;
                Some((square_root(least).ok()?, square_root(most).ok()?))
            }
            Self::AtMost(value, limit) => match value.bounds(bounds_of)? {
                (least @ Number::Real(_), most) if least != most => None,
                (least, most) => Some((in_range(least, *limit).ok()?, in_range(most, *limit).ok()?)),
            },
        }
    }

    /// This expression with `var` replaced by `with`.
    pub fn substitute(&self, var: Var, with: &Self) -> Self {
        match self {
            Self::Var(found) if *found == var => with.clone(),
            Self::Number(_) | Self::Var(_) => self.clone(),
            Self::Binary(operator, pair) => {
                pair.0.substitute(var, with).binary(*operator, pair.1.substitute(var, with))
            }
            Self::Sqrt(value) => value.substitute(var, with).sqrt(),
            Self::AtMost(value, limit) => value.substitute(var, with).at_most(*limit),
        }
    }

    /// `self - other`, if that is one integer whatever the variables are, as for `2 * (t + 1)` and `2 * t`.
    pub fn offset_from(&self, other: &Self) -> Option<i128> {
        let mut terms = Vec::new();
        let constant = self.gather_terms(1, &mut terms)?.checked_add(other.gather_terms(-1, &mut terms)?)?;
        terms.iter().all(|(_, factor)| *factor == 0).then_some(constant)
    }

    /// Adds this sum's non-constant terms, times `factor`, to `terms`. Returns its constant term times
    /// `factor`.
    fn gather_terms<'a>(&'a self, factor: i128, terms: &mut Vec<(&'a Self, i128)>) -> Option<i128> {
        match self {
            Self::Number(number) => return number.as_whole()?.checked_mul(factor),
            Self::Binary(operator, pair) => match (operator, &pair.0, &pair.1) {
                (Operator::Add, left, right) => {
                    return left.gather_terms(factor, terms)?.checked_add(right.gather_terms(factor, terms)?);
                }
                (Operator::Subtract, left, right) => {
                    return left
                        .gather_terms(factor, terms)?
                        .checked_add(right.gather_terms(factor.checked_neg()?, terms)?);
                }
                (Operator::Multiply, Self::Number(Number::Int(scale)), rest)
                | (Operator::Multiply, rest, Self::Number(Number::Int(scale))) => {
                    return rest.gather_terms(factor.checked_mul(*scale)?, terms);
                }
                _ => {}
            },
            _ => {}
        }
        match terms.iter_mut().find(|(term, _)| *term == self) {
            Some((_, sum)) => *sum = sum.checked_add(factor)?,
            None => terms.push((self, factor)),
        }
        Some(0)
    }

    /// The period of the value in `var`, as far as its `%` operations show.
    pub fn period_in(&self, var: Var) -> Option<u64> {
        match self {
            Self::Var(found) if *found == var => None,
            Self::Number(_) | Self::Var(_) => Some(1),
            Self::Sqrt(value) | Self::AtMost(value, _) => value.period_in(var),
            Self::Binary(operator, pair) => match (pair.0.period_in(var), operator) {
                (Some(left), _) => Some(common_period(left, pair.1.period_in(var)?)),
                (None, Operator::Remainder) => {
                    let next = pair.0.substitute(var, &Self::Var(var).binary(Operator::Add, Self::int(1)));
                    next.offset_from(&pair.0).and(pair.1.count()).filter(|period| *period > 0)
                }
                (None, _) => None,
            },
        }
    }

    /// Calls `visit` on each use of a variable.
    pub fn each_var(&self, visit: &mut impl FnMut(Var)) {
        match self {
            Self::Number(_) => {}
            Self::Var(var) => visit(*var),
            Self::Binary(_, pair) => {
                pair.0.each_var(visit);
                pair.1.each_var(visit);
            }
            Self::Sqrt(value) | Self::AtMost(value, _) => value.each_var(visit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_divide_as_in_c() {
        assert_eq!(Expr::int(-7).binary(Operator::Divide, Expr::int(2)), Expr::int(-3));
        assert_eq!(Expr::int(-7).binary(Operator::Remainder, Expr::int(2)), Expr::int(-1));
        let by_zero = Expr::int(1).binary(Operator::Divide, Expr::int(0));
        assert_eq!(by_zero.eval(&|_| None), Err(EvalError::DivisionByZero));
    }

    #[test]
    fn bounds_hold_every_value() {
        use Operator::*;
        let t = Var::fresh();
        let operators = [Add, Subtract, Multiply, Divide, Remainder, Min, Max, ShiftLeft, ShiftRight, Power];
        let constants = [Number::Int(-3), Number::Int(4), Number::Real(2.5)].map(Expr::Number);
        let mut proven = 0;
        for (inner, outer) in operators.iter().flat_map(|a| operators.iter().map(move |b| (*a, *b))) {
            for constant in &constants {
                let expr = Expr::Var(t).binary(inner, constant.clone()).binary(outer, Expr::Var(t));
                let Some((least, most)) = expr.bounds(&|_| Some((Number::Int(1), Number::Int(9)))) else {
                    continue;
                };
                proven += 1;
                for value in 1..=9 {
                    let found = expr.eval(&|_| Some(Number::Int(value))).unwrap().as_real();
                    assert!(least.as_real() <= found && found <= most.as_real(), "{expr:?} at {value}");
                }
            }
        }
        assert!(proven > 100);
    }
}
