//! Integer arithmetic, control flow and calls.

use super::{check, results};

/// Applies `function` to each pair of fields of `bits`.
fn fields(a: u32, b: u32, bits: u32, function: fn(u32, u32) -> u32) -> impl Iterator<Item = u32> {
    let mask = (1 << bits) - 1;
    (0..32 / bits).map(move |i| function(a >> (bits * i) & mask, b >> (bits * i) & mask))
}

fn packed(a: u32, b: u32, bits: u32, function: fn(u32, u32) -> u32) -> u32 {
    fields(a, b, bits, function).zip(0..).map(|(field, i)| (field & ((1 << bits) - 1)) << (bits * i)).sum()
}

#[test]
fn integers() {
    check("integers.cu", &[
        ("integers_32", |t| {
            let [a, b, c] = [0, 1, 2].map(|j| t.word(j));
            let (d, x, y) = (b >> (c & 31) | 2, a as i32, b as i32);
            results![
                a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b).wrapping_add(c),
                ((u64::from(a) * u64::from(b)) >> 32) as u32, ((i64::from(x) * i64::from(y)) >> 32) as i32,
                a / d, a % d, x / d as i32, x % d as i32, a / 7, x % 10, a.min(b), x.max(y), (x | 1).abs(),
                a << (c & 31), x >> (c & 31), c.wrapping_add(x.abs_diff(y)), (x << 8 >> 8).wrapping_mul(y << 8 >> 8),
                (a & 0xFF_FFFF).wrapping_mul(b & 0xFF_FFFF), ((i64::from(x) + i64::from(y)) >> 1) as i32,
                u32::from(a < b) + 2 * u32::from(x < y),
            ]
        }),
        ("integers_64", |t| {
            let (a, b, n) = (t.wide(0), t.wide(2), t.word(4) & 63);
            let (d, x, y) = (b >> n | 2, a as i64, b as i64);
            results![
                a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b).wrapping_add(d),
                ((u128::from(a) * u128::from(b)) >> 64) as u64, ((i128::from(x) * i128::from(y)) >> 64) as i64,
                a / d, x % d as i64, a << n, a >> n, x >> n, x.min(y), i64::from(x as i32) * i64::from(y as i32),
                a.reverse_bits(), a.count_ones(), d.leading_zeros(), ((a << n).trailing_zeros() + 1) % 65, a < b,
            ]
        }),
        ("integers_narrow", |t| {
            let word = t.word(0);
            let (a, b, c, d) = (word as i16, (word >> 16) as i16, (word >> 8) as i8, (word >> 16) as u8);
            results![
                word << 16 | u32::from(d) << 8, i32::from(a), i32::from(c), u32::from(d), i32::from(a.wrapping_mul(b)),
                i32::from(a / i16::from(d | 1)), i32::from(a >> (d & 15)), u32::from(d.wrapping_add_signed(c)), a < b,
                u32::from(a as u16 % 11), i64::from(c),
            ]
        }),
        ("bit_operations", |t| {
            let [a, b, c] = [0, 1, 2].map(|j| t.word(j));
            let (n, m, both) = (c & 63, c >> 28, t.wide(0));
            let permuted = [0, 4, 8, 12].map(|shift| both.to_le_bytes()[(c >> shift) as usize & 7]);
            results![
                a.count_ones(), (a >> m).leading_zeros(), (a << m).trailing_zeros() + 1, a.reverse_bits(),
                u32::from_le_bytes(permuted), (both << (n & 31) >> 32) as u32, (both >> n.min(32)) as u32,
                a.unbounded_shl(n), a as i32 >> n.min(31), a.unbounded_shr(n) & ((1 << m) - 1),
                (a << (31 - m - (n & 15))) as i32 >> (31 - m), b & !(31 << (n & 31)) | (a & 31) << (n & 31),
                a & b | a & c | b & c, (a >> m).ilog2(), ((1u32 << m) - 1) << (n & 31), (a << (31 - m)) as i32 >> (31 - m),
                (both >> (8 * (c & 3))) as u32, (n & 31..32).filter(|bit| a >> bit & 1 == 1).nth(1).unwrap_or(!0),
            ]
        }),
        ("carry_chains", |t| {
            let (a, b) = (t.wide(0), t.wide(2));
            results![
                a.wrapping_sub(b), -i32::from(a < b), (u64::from(t.word(0)) * u64::from(t.word(1))).wrapping_add(b),
                a.wrapping_add(b), u64::from(a.checked_add(b).is_none()),
            ]
        }),
        ("packed_integers", |t| {
            let [a, b, c] = [0, 1, 2].map(|j| t.word(j));
            let short = |x: u32| (x as i32 >> 15).clamp(-32768, 32767) as u32 & 0xFFFF;
            results![
                fields(a, b, 8, |x, y| x * y).fold(c, u32::wrapping_add),
                fields(a, b, 8, |x, y| (i32::from(x as i8) * i32::from(y as i8)) as u32).fold(c, u32::wrapping_add),
                c.wrapping_add((a & 0xFFFF) * (b >> 16 & 0xFF) + (a >> 16) * (b >> 24)),
                packed(a, b, 16, |x, y| x + y), packed(a, b, 8, |x, y| (x + y).min(255)), packed(a, b, 8, u32::abs_diff),
                fields(a, b, 8, u32::abs_diff).sum::<u32>(), packed(a, b, 16, |x, y| (x as i16).max(y as i16) as u32),
                packed(a, b, 8, |x, y| if x > y { 255 } else { 0 }), (a as i32).saturating_add(b as i32),
                (a as i32 >> 23).clamp(-128, 127), short(a) << 16 | short(b),
            ]
        }),
    ]);
}

#[test]
fn control() {
    check("control.cu", &[
        ("divergent_loops", |t| {
            let next = |&n: &u32| (n != 1).then(|| if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
            let steps = std::iter::successors(Some(t.word(0) % 1000 + 1), next).count() as u32 - 1;
            let words = (0..32).map(|j| t.word(j)).filter(|a| a % 3 != 0).take_while(|a| a % 11 != 0);
            let found = words.flat_map(|a| (0..a % 5).map(move |k| a >> k)).fold(0, u32::wrapping_add);
            results![steps, found, steps.is_multiple_of(2)]
        }),
        ("switches", |t| {
            let value = (1..9).map(|j| t.word(j)).fold(t.word(0), |value, a| match a % 9 {
                0 => value.wrapping_add(a),
                1 => value ^ a,
                2 => value.wrapping_mul(3).wrapping_sub(5),
                3 => value.wrapping_sub(5),
                4 => value.reverse_bits(),
                5 => value >> 3 | a,
                6 => !value,
                _ => value % 1000,
            });
            results![value, 10 + value % 3 * 10]
        }),
        ("device_functions", |t| {
            let (a, parts) = (t.word(0), [1, -2, 3]);
            let (fibonacci, by) = ([0, 1, 1, 2, 3, 5, 8, 13, 21][a as usize % 9], a as usize % 3);
            results![fibonacci, (a & 63) + 1, t.real64(1) * 2.0, parts[by], parts[(by + 2) % 3]]
        }),
        ("indirect_calls", |t| {
            let a = t.word(0);
            results![a.wrapping_mul(if a & 1 == 0 { 2 } else { a }), a.wrapping_mul(if a & 2 == 0 { 4 } else { 3 })]
        }),
        ("system_calls", |t| {
            let lane = t.index as u32 % 32;
            results![lane, (1u32 << lane) - 1, 4096, 512 + 32, if t.index == 5 { 2 } else { 0 }]
        }),
    ]);
}
