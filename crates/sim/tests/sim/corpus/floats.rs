//! `f32` and `f64`.

use super::Expected::{self, Near, NearWide};
use super::{check, results};

/// A result rounded down, up and toward zero, from the nearest one and the sign of what that lacks.
macro_rules! directed {
    ($nearest:expr, $lack:expr) => {{
        let (nearest, lack) = ($nearest, $lack);
        let down = if lack < 0.0 { nearest.next_down() } else { nearest };
        let up = if lack > 0.0 { nearest.next_up() } else { nearest };
        results![down, up, if nearest < 0.0 { up } else { down }]
    }};
}

/// A sum, and exactly what its rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    (sum, (a - (sum - (sum - a))) + (b - (sum - a)))
}

/// The three directed roundings to `f32` of a value that `f64` holds closely enough.
fn narrowed(value: f64) -> Vec<Expected> {
    directed!(value as f32, value - f64::from(value as f32))
}

#[test]
fn floats() {
    check("floats.cu", &[
        ("f32_arithmetic", |t| {
            let [a, b, c] = [0, 1, 2].map(|j| t.real(j));
            results![
                a + b, a - b, a * b, a / b, a * b + c, a.mul_add(b, c), 1.0 / a, a.abs().sqrt(), -a, a.min(b), a.max(b),
                a.copysign(b), a.clamp(0.0, 1.0), a.floor(), a.ceil(), a.trunc(), a.round_ties_even(), a.round(),
                if a < b { c } else { a },
            ]
        }),
        ("f64_arithmetic", |t| {
            let [a, b, c] = [0, 2, 4].map(|j| t.real64(j));
            results![
                a + b, a - b, a * b, a / b, a * b + c, a.mul_add(b, c), 1.0 / a, a.abs().sqrt(), -a, a.min(b), a.max(b),
                a.copysign(b), a.floor(), a.round_ties_even(), a.round(), if a < b { c } else { a },
            ]
        }),
        ("f32_rounding", |t| {
            let [a, b, c] = [0, 1, 2].map(|j| f64::from(t.real(j)));
            [a + b, a * b, a / b, a.abs().sqrt(), 1.0 / a, a * b + c].map(narrowed).concat()
        }),
        ("f64_rounding", |t| {
            let [a, b, c] = [0, 2, 4].map(|j| t.real64(j));
            let (root, fused, product_lack) = (a.abs().sqrt(), a.mul_add(b, c), a.mul_add(b, -(a * b)));
            let (sum, sum_lack) = two_sum(a * b, c);
            [
                directed!(a + b, two_sum(a, b).1),
                directed!(a * b, product_lack),
                directed!(a / b, (-a / b).mul_add(b, a) / b),
                directed!(root, (-root).mul_add(root, a.abs())),
                directed!(fused, (sum - fused) + sum_lack + product_lack),
            ]
            .concat()
        }),
        ("conversions", |t| {
            let (x, small, y, n, m) = (t.real(0) * 8388608.0, t.real(1), t.real64(2), t.word(4), t.wide(5));
            let nearest = results![
                x as i32, x as u32, small.round_ties_even() as i32, small.floor() as i32, small.ceil() as u32, x as i64,
                y.round_ties_even() as i32, (y * 1e17) as u64, n as i32 as f32, n as f32, m as i64 as f32, m as f64,
                f64::from(n as i32), f64::from(small), y as f32,
            ];
            [nearest, narrowed(y), narrowed((n as i32).into())].concat()
        }),
        ("library_f32", |t| {
            let (a, b, x) = (t.real(0), t.real(1), f64::from(t.real(0)));
            let near = [x.sin(), x.cos(), (x * 1048576.0).sin(), x.abs().ln(), x.abs().log2(), x.abs().ln_1p()];
            let exact = results![a * 32.0, (a - b).max(0.0), if a < b { a.next_up() } else { a.next_down() }];
            [near.map(Near).into(), exact].concat()
        }),
        ("library_f64", |t| {
            let a = t.real64(0);
            [a.sin(), a.cos(), (a * 2f64.powi(40)).sin(), a.exp(), a.exp2(), a.exp_m1()].map(NearWide).into()
        }),
    ]);
}

#[test]
fn approximate() {
    check("approximate.cu", &[
        ("approx_instructions", |t| {
            let [a, b] = [0, 1].map(|j| f64::from(t.real(j)));
            [1.0 / a, a.abs().sqrt(), a.abs().powf(-0.5), (a / 64.0).exp2(), a.abs().log2(), a / b, a / b].map(Near).into()
        }),
        ("approx_trigonometry", |t| {
            let angle = f64::from(t.word(0) as i32 as f32) / 2f64.powi(30);
            vec![Near(angle.sin()), Near(angle.cos())]
        }),
        ("approx_coarse", |t| {
            let a = t.word(0) as i32 as f32 / 2f32.powi(30);
            let [h, p] = [a, a.abs() + 2.0].map(|x| half::f16::from_f32(x).to_f64());
            [f64::from(a).tanh(), h.exp(), p.ln(), p.sqrt(), h / p].map(Near).into()
        }),
        ("approx_library_f32", |t| {
            let [a, b] = [0, 1].map(|j| f64::from(t.real(j)));
            let (small, unit) = (a / 64.0, a / 512.0);
            let powers = [small.exp(), small.exp2(), b.abs().powf(unit)];
            let angles = [small.tanh(), unit.tan(), a.atan2(b), unit.asin(), small.sinh()];
            let roots = [a.cbrt(), a.hypot(b), a.abs().powf(-0.5), a % b];
            [&powers[..], &angles, &roots].concat().into_iter().map(Near).collect()
        }),
        ("approx_library_f64", |t| {
            let [a, b] = [0, 2].map(|j| t.real64(j));
            let angles = [(a / 64.0).tanh(), a.tan(), a.atan2(b), (a / 512.0).acos()];
            let roots = [a.cbrt(), a.hypot(b), a.abs().powf(-0.5), a % b];
            [&[a.abs().ln(), b.abs().powf(a / 512.0)][..], &angles, &roots].concat().into_iter().map(Near).collect()
        }),
    ]);
}
