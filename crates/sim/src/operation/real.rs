//! Floating-point arithmetic.
//!
//! An approximate instruction gives the nearest number to the true value, which is inside its
//! documented error but not always the GPU's bits.

use super::{Inputs, Operation};
use crate::float::{Format, Rounding};
use crate::modifiers::Modifiers;
use crate::types::Type;

/// What the modifiers ask to be done around any operation.
#[derive(Clone, Copy)]
pub struct Finish {
    pub flush: bool,
    saturate: bool,
    rectify: bool,
}

impl Finish {
    pub fn take(modifiers: &mut Modifiers) -> Self {
        Self {
            flush: modifiers.take("ftz"),
            saturate: modifiers.take("sat"),
            rectify: modifiers.take("relu"),
        }
    }

    pub fn apply(self, format: Format, result: u64) -> u64 {
        let result = format.flush(result, self.flush);
        if self.saturate {
            format.saturate(result)
        } else if self.rectify && format.is_negative(result) {
            0
        } else {
            result
        }
    }

    fn around(
        self,
        ty: Type,
        f: Format,
        arity: usize,
        op: impl Fn(Inputs) -> u64 + Send + Sync + 'static,
    ) -> Operation {
        Operation::new(ty, &[ty; 3][..arity], move |inputs| {
            ty.each(inputs, |inputs| self.apply(f, op(inputs.map(|x| f.flush(x, self.flush)))))
        })
    }
}

pub fn operation(opcode: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let f = ty.format()?;
    let finish = Finish::take(modifiers);
    let approximate = modifiers.take("approx");
    let mode = modifiers.take_rounding("").unwrap_or(Rounding::NearestEven);
    let host = |function: fn(f64) -> f64| {
        finish.around(ty, f, 1, move |[a, ..]| f.nearest(function(f.to_f64(a)), &[a]))
    };
    let unless_nan = move |a, result| if f.is_nan(a) { f.nan(&[a]) } else { result };
    Some(match opcode {
        "add" => finish.around(ty, f, 2, move |[a, b, ..]| f.add(a, b, mode)),
        "sub" => finish.around(ty, f, 2, move |[a, b, ..]| f.add(a, f.negate(b), mode)),
        "mul" => finish.around(ty, f, 2, move |[a, b, ..]| f.multiply(a, b, mode)),
        "fma" | "mad" => finish.around(ty, f, 3, move |[a, b, c, _]| f.multiply_add(a, b, c, mode)),
        // It multiplies by a reciprocal, which is zero for a divisor above 2^126.
        "div" if approximate => finish.around(ty, f, 2, move |[a, b, ..]| {
            let reciprocal = f.flush(f.divide(f.one(), b, mode), true);
            if f.magnitude(reciprocal) == 0 { f.multiply(a, reciprocal, mode) } else { f.divide(a, b, mode) }
        }),
        "div" => {
            modifiers.take("full");
            finish.around(ty, f, 2, move |[a, b, ..]| f.divide(a, b, mode))
        }
        "rcp" if approximate && f == Format::F64 => upper_word(ty, finish, f64::recip),
        "rcp" => finish.around(ty, f, 1, move |[a, ..]| f.divide(f.one(), a, mode)),
        "sqrt" => finish.around(ty, f, 1, move |[a, ..]| f.square_root(a, mode)),
        "rsqrt" if finish.flush && f == Format::F64 => upper_word(ty, finish, |x| x.sqrt().recip()),
        "rsqrt" => host(|x| x.sqrt().recip()),
        "sin" => host(f64::sin),
        "cos" => host(f64::cos),
        "lg2" => host(f64::log2),
        "ex2" => host(f64::exp2),
        "tanh" => host(f64::tanh),
        "abs" => finish.around(ty, f, 1, move |[a, ..]| unless_nan(a, f.magnitude(a))),
        "neg" => finish.around(ty, f, 1, move |[a, ..]| unless_nan(a, f.negate(a))),
        "copysign" => finish.around(ty, f, 2, move |[a, b, ..]| a & f.sign() | f.magnitude(b)),
        "min" | "max" => {
            let (is_max, keep_nan) = (opcode == "max", modifiers.take("NaN"));
            let xor_signs = modifiers.take("xorsign") && modifiers.take("abs");
            finish.around(ty, f, 2, move |[a, b, ..]| {
                if !xor_signs {
                    return extreme(f, is_max, keep_nan, a, b);
                }
                let result = extreme(f, is_max, keep_nan, f.magnitude(a), f.magnitude(b));
                unless_nan(result, result | (a ^ b) & f.sign())
            })
        }
        _ => return None,
    })
}

fn extreme(f: Format, is_max: bool, keep_nan: bool, a: u64, b: u64) -> u64 {
    match (f.is_nan(a), f.is_nan(b)) {
        (false, false) if (f.order(a) > f.order(b)) == is_max => a,
        (false, false) => b,
        (false, true) if !keep_nan => a,
        (true, false) if !keep_nan => b,
        _ => f.nan(&[b, a]),
    }
}

/// The first guesses in `f64` read and write only the upper 32 bits.
fn upper_word(ty: Type, finish: Finish, function: fn(f64) -> f64) -> Operation {
    const UPPER: u64 = !0 << 32;
    finish.around(ty, Format::F64, 1, move |[a, ..]| {
        let result = function(f64::from_bits(a & UPPER));
        if result.is_nan() { 0x7FFF_FFFF << 32 } else { result.to_bits() & UPPER }
    })
}
