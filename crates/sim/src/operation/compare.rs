//! Comparisons and selections.

use std::cmp::Ordering;

use super::Operation;
use crate::modifiers::Modifiers;
use crate::registers::predicate;
use crate::types::Type;

pub fn operation(opcode: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    Some(match opcode {
        "selp" => Operation::new(ty, &[ty, ty, Type::PREDICATE], |[a, b, p, _]| if p != 0 { a } else { b }),
        "slct" => {
            let (tested, flush) = (modifiers.take_type()?, modifiers.take("ftz"));
            Operation::new(ty, &[ty, ty, tested], move |[a, b, c, _]| {
                if order(tested, flush, c, 0).is_some_and(Ordering::is_ge) { a } else { b }
            })
        }
        "testp" => {
            let f = ty.format()?;
            let class =
                modifiers.take_any(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])?;
            Operation::new(Type::PREDICATE, &[ty], move |[a, ..]| {
                predicate(match class {
                    "finite" => f.is_finite(a),
                    "infinite" => !f.is_finite(a) && !f.is_nan(a),
                    "number" => !f.is_nan(a),
                    "notanumber" => f.is_nan(a),
                    "normal" => f.is_finite(a) && !f.is_subnormal(a),
                    _ => f.is_subnormal(a),
                })
            })
        }
        "setp" => {
            let test = Test::take(ty, modifiers)?;
            Operation::with_two_results(Type::PREDICATE, &test.inputs(), move |[a, b, p, _]| {
                let first = test.holds(a, b);
                let second = if ty.paired { test.holds(a >> 16, b >> 16) } else { !first };
                [first, second].map(|truth| predicate(test.combine(truth, p)))
            })
        }
        _ => {
            let test = Test::take(modifiers.take_type()?, modifiers)?;
            let truth = ty.format().map_or(u64::MAX, |f| f.one());
            Operation::new(ty, &test.inputs(), move |[a, b, p, _]| {
                test.ty.each([a, b], |[a, b]| if test.combine(test.holds(a, b), p) { truth } else { 0 })
            })
        }
    })
}

/// `None` if either is NaN.
fn order(ty: Type, flush: bool, a: u64, b: u64) -> Option<Ordering> {
    match ty.format() {
        Some(f) => {
            let value = |x| f.to_f64(f.flush(ty.truncate(x), flush));
            value(a).partial_cmp(&value(b))
        }
        None => Some(ty.number(a).cmp(&ty.number(b))),
    }
}

/// A comparison, perhaps joined to a predicate by a logical operation.
#[derive(Clone, Copy)]
struct Test {
    ty: Type,
    flush: bool,
    /// The outcomes for which it holds, as a set of the constants below.
    outcomes: u8,
    logic: Option<fn(bool, bool) -> bool>,
}

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

impl Test {
    fn take(ty: Type, modifiers: &mut Modifiers) -> Option<Self> {
        let outcomes = modifiers.take_with(|word| {
            let (word, unordered) = word.strip_suffix('u').map_or((word, 0), |word| (word, UNORDERED));
            let ordered = match word {
                "eq" => EQUAL,
                "ne" => LESS | GREATER,
                "lt" | "lo" => LESS,
                "le" | "ls" => LESS | EQUAL,
                "gt" | "hi" => GREATER,
                "ge" | "hs" => GREATER | EQUAL,
                "num" => LESS | EQUAL | GREATER,
                "nan" => UNORDERED,
                _ => return None,
            };
            Some(ordered | unordered)
        })?;
        let logic = modifiers.take_with::<fn(bool, bool) -> bool>(|word| match word {
            "and" => Some(|a, b| a & b),
            "or" => Some(|a, b| a | b),
            "xor" => Some(|a, b| a ^ b),
            _ => None,
        });
        Some(Self { ty, flush: modifiers.take("ftz"), outcomes, logic })
    }

    fn inputs(self) -> Vec<Type> {
        [self.ty; 2].into_iter().chain(self.logic.map(|_| Type::PREDICATE)).collect()
    }

    fn holds(self, a: u64, b: u64) -> bool {
        let outcome = match order(self.ty.element(), self.flush, a, b) {
            Some(Ordering::Less) => LESS,
            Some(Ordering::Equal) => EQUAL,
            Some(Ordering::Greater) => GREATER,
            None => UNORDERED,
        };
        self.outcomes & outcome != 0
    }

    fn combine(self, truth: bool, predicate: u64) -> bool {
        self.logic.map_or(truth, |logic| logic(truth, predicate != 0))
    }
}
