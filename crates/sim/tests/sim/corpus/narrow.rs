//! The 16-bit and 8-bit formats, and special values in every format.

use half::{bf16, f16};

use super::{Expected, Thread, check, results};

/// Rounds to `bits` significant bits, with no unit smaller than `2^least`.
fn rounded(x: f64, bits: i32, least: i32, round: fn(f64) -> f64) -> f64 {
    let unit = 2f64.powi((((x.to_bits() >> 52) as i32 & 0x7FF) - 1022 - bits).max(least));
    round(x / unit) * unit
}

// `half` would round an `f64` twice, by way of `f32`.
fn to_f16(x: f64) -> u32 {
    if x.is_nan() { 0x7FFF } else { f16::from_f64(narrow(x, 11, -24)).to_bits().into() }
}

fn to_bf16(x: f64) -> u32 {
    if x.is_nan() { 0x7FFF } else { bf16::from_f32(narrow(x, 8, -133) as f32).to_bits().into() }
}

fn narrow(x: f64, bits: i32, least: i32) -> f64 {
    if x.is_finite() { rounded(x, bits, least, f64::round_ties_even) } else { x }
}

fn from_f16(bits: u32) -> f64 {
    f16::from_bits(bits as u16).to_f64()
}

fn from_bf16(bits: u32) -> f64 {
    bf16::from_bits(bits as u16).to_f64()
}

fn arithmetic(t: Thread, to: fn(f64) -> u32, from: fn(u32) -> f64) -> Vec<Expected> {
    let [a, b, c] = [0, 1, 2].map(|j| from(to(t.real(j).into())));
    let pair = |low, high| to(low) | to(high) << 16;
    results![
        to(a), to(a + b), to(a - b), to(a * b), to(a * b + c), to(-a), to(a.abs()), to(a.max(b)), a < b, a as f32,
        a.round_ties_even() as i32, to(a.trunc()), pair(a + c, b + a), pair(a * c, b * a), pair(a * c + a, b * a + b),
        pair((a > c).into(), (b > a).into()), u32::from(a < c) * 0xFFFF + u32::from(b < a) * 0xFFFF_0000, pair(b, a),
    ]
}

#[test]
fn halves() {
    check("halves.cu", &[
        ("f16_arithmetic", |t| arithmetic(t, to_f16, from_f16)),
        ("bf16_arithmetic", |t| arithmetic(t, to_bf16, from_bf16)),
        ("narrow_conversions", |t| {
            let x = f64::from(t.real(0));
            results![
                narrow(x, 4, -9).clamp(-448.0, 448.0) as f32, narrow(x, 3, -16) as f32,
                rounded(x, 11, -136, f64::round) as f32, t.real(0).to_bits() >> 16, rounded(x, 11, -24, f64::trunc) as f32,
                narrow(x, 11, -24) as f32, to_f16((t.word(1) as i16).into()), to_f16(x / 65536.0), to_f16(x * 256.0),
            ]
        }),
    ]);
}

/// The pair that a thread takes from a table of `specials.cu`.
fn edges(t: Thread, table: &str, second_modulus: usize) -> [(usize, u32); 2] {
    let (_, text) = include_str!("../../kernels/specials.cu").split_once(&format!("{table}[16] = {{")).unwrap();
    [t.index & 15, (t.index >> 4 & 15) % second_modulus].map(|index| {
        let digits = text.split([',', '}']).nth(index).unwrap().trim().trim_start_matches("0x");
        (index, u32::from_str_radix(digits, 16).unwrap())
    })
}

fn edges_f32(t: Thread) -> [f32; 2] {
    edges(t, "edges_f32", 16).map(|(_, bits)| f32::from_bits(bits))
}

/// A GPU's minimum: it passes over a NaN, and puts -0 below +0.
fn least(a: f64, b: f64) -> f64 {
    if a.is_nan() || !b.is_nan() && b.total_cmp(&a).is_lt() { b } else { a }
}

fn greatest(a: f64, b: f64) -> f64 {
    -least(-a, -b)
}

fn saturated(x: f64) -> f64 {
    if x > 0.0 { x.min(1.0) } else { 0.0 }
}

#[test]
fn specials() {
    check("specials.cu", &[
        ("specials_f32", |t| {
            let [a, b] = edges_f32(t);
            let [x, y] = [a, b].map(f64::from);
            // Negating around a sum that rounds up gives the sign of zero that rounding down does.
            let sum = -(-a - b);
            let too_high = if sum.is_finite() { f64::from(sum) - x > y || f64::from(sum) - y > x } else { f64::from(sum) > x + y };
            let product = if f64::from(a * b).abs() > (x * y).abs() { f32::from_bits((a * b).to_bits() - 1) } else { a * b };
            results![
                a + b, a - b, a * b, a / b, a.mul_add(b, a), a.sqrt(), 1.0 / a, least(x, y) as f32, greatest(x, y) as f32,
                a.round_ties_even(), saturated(x) as f32, a < b, a != b, !a.ge(&b), a.is_nan(), a.is_infinite(), a as i32,
                a as u32, if too_high { sum.next_down() } else { sum }, product, if a.is_nan() { i64::MIN } else { a as i64 },
            ]
        }),
        ("specials_flushed", |t| {
            let flush = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
            let ([a, b], [x, y]) = (edges_f32(t).map(flush), edges_f32(t));
            results![
                flush(a + b), flush(a * b), flush(a.mul_add(b, a)), flush(a / b), a.sqrt(), -i32::from(a == b),
                a.ceil() as i32, saturated((x + y).into()) as f32, least(a.into(), b.into()) as f32,
                if x.is_nan() || y.is_nan() { f32::NAN } else { greatest(x.into(), y.into()) as f32 },
            ]
        }),
        ("specials_f64", |t| {
            let value = |(index, high)| f64::from_bits(u64::from(high) << 32 | u64::from(index == 2 || index == 3));
            let [a, b] = edges(t, "edges_f64", 14).map(value);
            let gpu = |x: f64| if a.is_nan() { a.to_bits() } else if x.is_nan() { 0xFFF8 << 48 } else { x.to_bits() };
            results![
                gpu(a + b), gpu(a - b), gpu(a * b), gpu(a / b), gpu(a.mul_add(b, b)), gpu(a.sqrt()), least(a, b),
                greatest(a, b), a < b, a != b, if a.is_nan() { i32::MIN } else { a as i32 },
                if a.is_nan() { i64::MIN } else { a as i64 }, (a as f32).to_bits(), gpu(a.round_ties_even()),
                f64::from(edges_f32(t)[0]),
            ]
        }),
        ("specials_16_bit", |t| {
            let bits = edges(t, "edges_f16", 16).map(|(_, bits)| bits);
            let ([a, b], [p, q], x) = (bits.map(from_f16), bits.map(from_bf16), f64::from(edges_f32(t)[0]));
            let flush = |x: f64| if x.abs() < f16::MIN_POSITIVE.to_f64() { 0.0 } else { x };
            let twice = |half: u32| half * 0x1_0001;
            let fused = a.mul_add(b, a);
            results![
                twice(to_f16(a + b)), twice(to_f16(a * b)), twice(to_bf16(p + q)), twice(to_bf16(p * q)), twice(to_f16(x)),
                twice(to_bf16(x)), a as f32, twice(to_f16(least(a, b))), twice(to_bf16(greatest(p, q))),
                twice(to_f16(if fused <= 0.0 { 0.0 } else { fused })), twice(to_f16(saturated(flush(flush(a) + flush(b))))),
            ]
        }),
    ]);
}
