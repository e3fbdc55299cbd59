//! The forms of `cvt`.

use super::Operation;
use super::real::Finish;
use crate::float::{Exact, Format, Rounding};
use crate::modifiers::Modifiers;
use crate::types::Type;

pub fn operation(to: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let from = modifiers.take_type()?;
    Some(match (from.format(), to.format()) {
        (None, None) if modifiers.take("pack") => pack(to, from, modifiers)?,
        (None, None) if modifiers.take("sat") => {
            Operation::new(to, &[from], move |[a, ..]| to.saturate(from.number(a)))
        }
        (None, None) => Operation::new(to, &[from], |[a, ..]| a),
        (None, Some(f)) => {
            let (rounding, finish) = (modifiers.take_rounding("")?, Finish::take(modifiers));
            Operation::new(to, &[from], move |[a, ..]| {
                finish.apply(f, f.round(Exact::from_integer(from.number(a)), rounding))
            })
        }
        (Some(f), None) => {
            let rounding = modifiers.take_rounding("i")?;
            let flush = Finish::take(modifiers).flush && f == Format::F32;
            Operation::new(to, &[from], move |[a, ..]| to_integer(to, f, f.flush(a, flush), rounding))
        }
        (Some(source), Some(target)) => {
            let convert = between_floats(source, target, modifiers);
            let (input, output) = (from.element(), to.element());
            let both =
                move |high, low| convert(input.truncate(high)) << output.bits | convert(input.truncate(low));
            match (from.paired, to.paired) {
                (false, false) => Operation::new(to, &[from], move |[a, ..]| convert(a)),
                (false, true) => Operation::new(to, &[from; 2], move |[a, b, ..]| both(a, b)),
                (true, true) => Operation::new(to, &[from], move |[a, ..]| both(a >> input.bits, a)),
                (true, false) => return None,
            }
        }
    })
}

fn to_integer(to: Type, f: Format, a: u64, rounding: Rounding) -> u64 {
    if f.is_nan(a) {
        return if f == Format::F64 || to.bits == 64 { 1 << (to.bits - 1) } else { 0 };
    }
    let value = f.exact(a);
    let is_huge = !f.is_finite(a) || value.exponent > 64;
    let magnitude = if is_huge { i128::MAX } else { value.in_units(0, rounding) as i128 };
    to.saturate(if value.negative { -magnitude } else { magnitude })
}

fn between_floats(from: Format, to: Format, modifiers: &mut Modifiers) -> impl Fn(u64) -> u64 + Copy + use<> {
    let (whole, rounding) = (modifiers.take_rounding("i"), modifiers.take_rounding(""));
    let keep_finite = modifiers.take("satfinite");
    let mut finish = Finish::take(modifiers);
    // `ftz` applies to `f32` alone, on either side.
    let flush_input = finish.flush && from == Format::F32;
    finish.flush &= to == Format::F32;
    move |a| {
        let a = from.flush(a, flush_input);
        let a = whole.map_or(a, |rounding| from.to_whole(a, rounding));
        let mut result = to.convert(from, a, rounding.unwrap_or(Rounding::NearestEven));
        if keep_finite && !from.is_nan(a) && !to.is_finite(result) {
            result -= 1;
        }
        // `tf32` sits in the upper bits of its word.
        finish.apply(to, result) << if to == Format::TF32 { 13 } else { 0 }
    }
}

/// Two saturated integers side by side, below what is left of a third operand.
fn pack(to: Type, from: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let arity = if modifiers.take_type().is_some() { 3 } else { 2 };
    let field = move |x| to.truncate(to.saturate(from.number(x)));
    (modifiers.take("sat") && to.bits <= 16).then(|| {
        Operation::new(Type::U32, &[from; 3][..arity], move |[a, b, c, _]| {
            (c << to.bits | field(a)) << to.bits | field(b)
        })
    })
}
