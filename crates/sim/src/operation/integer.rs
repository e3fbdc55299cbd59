//! Integer arithmetic.

use super::Operation;
use crate::modifiers::Modifiers;
use crate::types::{Kind, Type};

pub fn operation(opcode: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    if ty.paired && !matches!(opcode, "add" | "min" | "max") {
        return None;
    }
    let number = move |x| ty.element().number(x);
    Some(match opcode {
        "add" if ty.paired => {
            Operation::new(ty, &[ty; 2], move |x| ty.each(x, |[a, b, ..]| a.wrapping_add(b)))
        }
        "add" | "addc" | "sub" | "subc" => sum(opcode, ty, modifiers),
        "mul" | "mad" | "madc" | "mul24" | "mad24" => product(opcode, ty, modifiers)?,
        // Division by zero is left open by PTX. A GPU gives all ones.
        "div" => Operation::new(ty, &[ty; 2], move |[a, b, ..]| {
            number(a).checked_div(number(b)).unwrap_or(-1) as u64
        }),
        "rem" => Operation::new(ty, &[ty; 2], move |[a, b, ..]| {
            number(a).checked_rem(number(b)).unwrap_or(-1) as u64
        }),
        "abs" => Operation::new(ty, &[ty], move |[a, ..]| number(a).unsigned_abs() as u64),
        "neg" => Operation::new(ty, &[ty], |[a, ..]| a.wrapping_neg()),
        "sad" => Operation::new(ty, &[ty; 3], move |[a, b, c, _]| {
            c.wrapping_add(number(a).abs_diff(number(b)) as u64)
        }),
        "min" | "max" => {
            let choose = if opcode == "min" { i128::min } else { i128::max };
            let floor = if modifiers.take("relu") { 0 } else { i128::MIN };
            Operation::new(ty, &[ty; 2], move |x| {
                ty.each(x, |[a, b, ..]| choose(number(a), number(b)).max(floor) as u64)
            })
        }
        "dp4a" | "dp2a" => dot_product(opcode, ty, modifiers)?,
        "vabsdiff2" | "vabsdiff4" => {
            packed_difference(if opcode == "vabsdiff4" { 8 } else { 16 }, ty, modifiers)?
        }
        _ => return None,
    })
}

/// `a + b + carry` and the carry out, or `a - b - borrow` and the borrow out.
fn add_with_carry(ty: Type, subtract: bool, a: u64, b: u64, carry: u64) -> [u64; 2] {
    let rest = i128::from(ty.truncate(b)) + i128::from(carry & 1);
    let total = i128::from(ty.truncate(a)) + if subtract { -rest } else { rest };
    [total as u64, (total >> ty.bits) as u64 & 1]
}

fn sum(opcode: &str, ty: Type, modifiers: &mut Modifiers) -> Operation {
    let subtract = opcode.starts_with("sub");
    if modifiers.take("sat") {
        let sign = if subtract { -1 } else { 1 };
        return Operation::new(ty, &[ty; 2], move |[a, b, ..]| {
            ty.saturate(ty.number(a) + sign * ty.number(b))
        });
    }
    Operation {
        reads_carry: opcode.ends_with('c'),
        writes_carry: modifiers.take("cc"),
        ..Operation::with_two_results(ty, &[ty; 2], move |[a, b, carry, _]| {
            add_with_carry(ty, subtract, a, b, carry)
        })
    }
}

fn product(opcode: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let is_24_bit = opcode.ends_with("24");
    let factor = if is_24_bit { Type::new(ty.kind, 24) } else { ty };
    let (output, shift) = match modifiers.take_any(&["lo", "hi", "wide"])? {
        "lo" => (ty, 0),
        "hi" => (ty, if is_24_bit { 16 } else { ty.bits }),
        _ if ty.bits <= 32 => (Type::new(ty.kind, ty.bits * 2), 0),
        _ => return None,
    };
    let part = move |a, b| (factor.number(a).wrapping_mul(factor.number(b)) >> shift) as u64;
    Some(if opcode.starts_with("mul") {
        Operation::new(output, &[ty; 2], move |[a, b, ..]| part(a, b))
    } else if modifiers.take("sat") {
        Operation::new(ty, &[ty; 3], move |[a, b, c, _]| ty.saturate(ty.number(part(a, b)) + ty.number(c)))
    } else {
        let evaluate = move |[a, b, c, carry]: [u64; 4]| add_with_carry(output, false, part(a, b), c, carry);
        Operation {
            reads_carry: opcode == "madc",
            writes_carry: modifiers.take("cc"),
            ..Operation::with_two_results(output, &[ty, ty, output], evaluate)
        }
    })
}

/// The number in field `index` of a word that is cut into fields of `bits`.
fn field(kind: Kind, bits: u32, word: u64, index: u32) -> i128 {
    Type::new(kind, bits).number(word >> (bits * index))
}

fn dot_product(opcode: &str, left: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let right = modifiers.take_type()?;
    let (terms, first_byte) = match opcode {
        "dp4a" => (4, 0),
        _ => (2, if modifiers.take_any(&["lo", "hi"])? == "hi" { 2 } else { 0 }),
    };
    Some(Operation::new(Type::U32, &[Type::U32; 3], move |[a, b, c, _]| {
        let term = |i| field(left.kind, 32 / terms, a, i) * field(right.kind, 8, b, first_byte + i);
        c.wrapping_add((0..terms).map(term).sum::<i128>() as u64)
    }))
}

fn packed_difference(bits: u32, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let (left, right) = (modifiers.take_type()?, modifiers.take_type()?);
    let (saturate, accumulate) = (modifiers.take("sat"), modifiers.take("add"));
    let element = Type::new(ty.kind, bits);
    Some(Operation::new(Type::U32, &[Type::U32; 3], move |[a, b, c, _]| {
        let difference = |i| (field(left.kind, bits, a, i) - field(right.kind, bits, b, i)).abs();
        if accumulate {
            return c + (0..32 / bits).map(difference).sum::<i128>() as u64;
        }
        let fitted = |i| if saturate { element.saturate(difference(i)) } else { difference(i) as u64 };
        (0..32 / bits).map(|i| element.truncate(fitted(i)) << (bits * i)).sum()
    }))
}
