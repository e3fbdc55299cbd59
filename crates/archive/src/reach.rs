//! How far into its buffer a view can reach, whatever the parameters and passes.
//!
//! The runtime trusts a view's own bounds checks, so a stored view must show that they are enough.

use graphlaunch_ir::{Expr, Number, Operator};

const MAX_TERMS: usize = 64;

/// A constant, plus multiples of values that are checked to lie from 0 to a limit.
#[derive(Default)]
struct Sum<'a> {
    constant: i128,
    /// Each checked value with its limit and its factor.
    terms: Vec<(&'a Expr, i128, i128)>,
}

impl<'a> Sum<'a> {
    /// Adds `factor` times `expr`. With `opens`, the outermost checks stand for the values inside them.
    fn add(&mut self, expr: &'a Expr, factor: i128, opens: bool) -> Option<()> {
        match expr {
            Expr::Number(Number::Int(whole)) => {
                self.constant = self.constant.checked_add(whole.checked_mul(factor)?)?;
            }
            Expr::AtMost(inner, _) if opens => self.add(inner, factor, false)?,
            Expr::AtMost(_, limit) => match self.terms.iter().position(|(known, ..)| *known == expr) {
                Some(position) => self.terms[position].2 = self.terms[position].2.checked_add(factor)?,
                None if self.terms.len() < MAX_TERMS => self.terms.push((expr, *limit, factor)),
                None => return None,
            },
            Expr::Binary(operator, pair) => match (operator, &pair.0, &pair.1) {
                (Operator::Add | Operator::Subtract, left, right) => {
                    self.add(left, factor, opens)?;
                    let sign = if *operator == Operator::Add { 1 } else { -1 };
                    self.add(right, factor.checked_mul(sign)?, opens)?;
                }
                (Operator::Multiply, rest, Expr::Number(Number::Int(scale))) => {
                    self.add(rest, factor.checked_mul(*scale)?, opens)?;
                }
                _ => return None,
            },
            _ => return None,
        }
        Some(())
    }

    fn greatest(&self) -> Option<i128> {
        let mut growing = self.terms.iter().filter(|(.., factor)| *factor > 0);
        growing
            .try_fold(self.constant, |sum, (_, limit, factor)| sum.checked_add(limit.checked_mul(*factor)?))
    }
}

/// Whether `start + length` is at most `elements` wherever both have a value.
///
/// Neither can be negative then, since both are evaluated as counts.
pub(super) fn stays_within(start: &Expr, length: &Expr, elements: usize) -> bool {
    let greatest = |opens| {
        let mut end = Sum::default();
        end.add(start, 1, false)?;
        end.add(length, 1, opens)?;
        end.greatest()
    };
    let is_count = |expr: &Expr| expr.constant().is_none() || expr.count().is_some();
    // A length that varies is the checked difference of two checked ends.
    is_count(start)
        && is_count(length)
        && [false, true].into_iter().filter_map(greatest).any(|end| end <= elements as i128)
}

#[cfg(test)]
mod tests {
    use super::super::value::{Value, Variables};
    use super::*;

    #[test]
    fn only_views_that_cannot_leave_are_accepted() {
        let variables = Variables::new(2);
        let read = |text: &str| Value::Postfix(text.into()).decode(&variables).unwrap();
        for (start, length, stays) in [
            ("0", "40", true),
            ("1", "40", false),
            ("-1", "4", false),
            ("44", "-4", false),
            ("0.5", "4", false),
            ("p0", "4", false),
            ("p0 <=9 4 *", "4", true),
            ("p0 <=10 4 *", "4", false),
            ("p0 <=9 4 * p1 <=3 +", "1", true),
            ("p0 <=9 p1 <=3 *", "1", false),
            ("p0 <=10 4 *", "p1 <=10 p0 <=10 - <=10 4 *", true),
            ("p0 <=10 4 *", "p1 <=10 <=10 4 *", false),
            ("8", "p1 <=10 2 - <=10 4 *", true),
            ("0 p0 <=9 - -5 *", "0", false),
            ("p0 <=170141183460469231731687303715884105727 2 *", "1", false),
        ] {
            assert_eq!(stays_within(&read(start), &read(length), 40), stays, "{start}, {length}");
        }
    }
}
