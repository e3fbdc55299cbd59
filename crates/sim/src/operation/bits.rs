//! Logic, shifts and bit fields.

use super::Operation;
use crate::modifiers::Modifiers;
use crate::types::Type;

const U32: Type = Type::U32;

/// The lowest `count` bits.
fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

pub fn operation(opcode: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let bits = u64::from(ty.bits);
    Some(match opcode {
        "and" => Operation::new(ty, &[ty; 2], |[a, b, ..]| a & b),
        "or" => Operation::new(ty, &[ty; 2], |[a, b, ..]| a | b),
        "xor" => Operation::new(ty, &[ty; 2], |[a, b, ..]| a ^ b),
        "not" => Operation::new(ty, &[ty], |[a, ..]| !a),
        "cnot" => Operation::new(ty, &[ty], |[a, ..]| (a == 0).into()),
        "lop3" => Operation::new(ty, &[ty; 4], |[a, b, c, table]| {
            let literal = |x: u64, set: u64| if set == 0 { !x } else { x };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |sum, row| sum | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1))
        }),
        "shl" => Operation::new(ty, &[ty, U32], |[a, count, ..]| a.unbounded_shl(count as u32)),
        "shr" => Operation::new(ty, &[ty, U32], move |[a, count, ..]| (ty.number(a) >> count.min(64)) as u64),
        "shf" => {
            let left = modifiers.take_any(&["l", "r"])? == "l";
            let limit = bit_count(modifiers)?;
            Operation::new(U32, &[U32; 3], move |[low, high, count, _]| {
                let both = high << 32 | low;
                if left { both << limit(count) >> 32 } else { both >> limit(count) }
            })
        }
        "popc" => Operation::new(U32, &[ty], |[a, ..]| a.count_ones().into()),
        "clz" => {
            Operation::new(U32, &[ty], move |[a, ..]| u64::from(a.leading_zeros()).wrapping_sub(64 - bits))
        }
        "brev" => Operation::new(ty, &[ty], move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = modifiers.take("shiftamt");
            Operation::new(U32, &[ty], move |[a, ..]| {
                let top = if ty.number(a) < 0 { !a } else { a }.checked_ilog2().map(u64::from);
                top.map_or(u64::MAX, |top| if as_shift { bits - 1 - top } else { top })
            })
        }
        "fns" => {
            Operation::new(U32, &[U32, U32, Type::S32], |[mask, base, n, _]| nth_set(mask, base, n as i64))
        }
        "bfe" => Operation::new(ty, &[ty, U32, U32], move |[a, start, length, _]| match length & 0xFF {
            0 => 0,
            length => Type::new(ty.kind, length.min(64) as u32)
                .extend((ty.number(a) >> (start & 0xFF).min(64)) as u64),
        }),
        "bfi" => Operation::new(ty, &[ty, ty, U32, U32], |[field, into, start, length]| {
            let placed = |x: u64| x.unbounded_shl(start as u32 & 0xFF);
            let mask = placed(ones(length & 0xFF));
            into & !mask | placed(field) & mask
        }),
        "bmsk" => {
            let limit = bit_count(modifiers)?;
            Operation::new(U32, &[U32; 2], move |[start, length, ..]| ones(limit(length)) << limit(start))
        }
        "szext" => {
            let limit = bit_count(modifiers)?;
            Operation::new(ty, &[ty, U32], move |[a, length, ..]| match limit(length) {
                0 => 0,
                length => Type::new(ty.kind, length as u32).extend(a),
            })
        }
        "prmt" => permute(modifiers),
        _ => return None,
    })
}

/// How a count of bits above 31 is read.
fn bit_count(modifiers: &mut Modifiers) -> Option<fn(u64) -> u64> {
    Some(match modifiers.take_any(&["clamp", "wrap"])? {
        "clamp" => |count| count.min(32),
        _ => |count| count & 31,
    })
}

/// The position of the `n`th set bit from `base`, upward or downward; all ones if there is none.
fn nth_set(mask: u64, base: u64, n: i64) -> u64 {
    let base = base & 31;
    let is_set = |position: &u64| mask >> position & 1 == 1;
    let found = match n {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(n as usize - 1),
        _ => (0..=base).rev().filter(is_set).nth(n.unsigned_abs() as usize - 1),
    };
    found.unwrap_or(u64::MAX)
}

fn permute(modifiers: &mut Modifiers) -> Operation {
    // Each named mode is a choice among four selectors of the general one.
    let selectors: Option<[u64; 4]> = modifiers.take_with(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    Operation::new(U32, &[U32; 3], move |[a, b, choice, _]| {
        let selector = selectors.map_or(choice, |selectors| selectors[choice as usize & 3]);
        let bytes = (b << 32 | a).to_le_bytes();
        let picked = [0, 4, 8, 12].map(|shift| {
            let byte = bytes[(selector >> shift) as usize & 7];
            if selector >> shift & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
        });
        u32::from_le_bytes(picked).into()
    })
}
