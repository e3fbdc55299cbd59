//! The common instructions as loops over a whole warp, which compile to vector code.

use crate::program::Compute;
use crate::registers::{LANES, Mask, Register, Registers, Source};

/// A Rust type that stands for what one lane of a register holds.
trait Lane: Copy + 'static {
    const WIDE: bool;
    fn from_words(low: u32, high: u32) -> Self;
    fn to_words(self) -> (u32, u32);
}

macro_rules! lane {
    ($($ty:ty, $wide:literal, $from:expr, $to:expr;)*) => {$(
        impl Lane for $ty {
            const WIDE: bool = $wide;
            #[inline(always)]
            fn from_words(low: u32, high: u32) -> Self {
                let from: fn(u64) -> Self = $from;
                from(u64::from(low) | if $wide { u64::from(high) << 32 } else { 0 })
            }
            #[inline(always)]
            fn to_words(self) -> (u32, u32) {
                let to: fn(Self) -> u64 = $to;
                (to(self) as u32, (to(self) >> 32) as u32)
            }
        }
    )*};
}

lane! {
    bool, false, |bits| bits != 0, |truth| u64::from(truth).wrapping_neg();
    u32, false, |bits| bits as u32, u64::from;
    i32, false, |bits| bits as i32, |value| value as u64;
    f32, false, |bits| f32::from_bits(bits as u32), |value| value.to_bits().into();
    u64, true, |bits| bits, |value| value;
    i64, true, |bits| bits as i64, |value| value as u64;
    f64, true, f64::from_bits, f64::to_bits;
}

/// A 64-bit value left in its two words, which saves shuffling them in the arithmetic of addresses.
#[derive(Clone, Copy)]
struct Words(u32, u32);

impl Lane for Words {
    const WIDE: bool = true;
    #[inline(always)]
    fn from_words(low: u32, high: u32) -> Self {
        Self(low, high)
    }
    #[inline(always)]
    fn to_words(self) -> (u32, u32) {
        (self.0, self.1)
    }
}

impl Words {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let low = self.0.wrapping_add(other.0);
        let carry = (self.0 & other.0 | (self.0 | other.0) & !low) >> 31;
        Self(low, self.1.wrapping_add(other.1).wrapping_add(carry))
    }
}

/// Compiles `body` a second time for AVX2 and FMA, and takes that if the processor has them.
fn widest(body: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Compute {
    #[cfg(target_arch = "x86_64")]
    if crate::registers::has_wide_vectors() {
        #[target_feature(enable = "avx2,fma")]
        fn with_features(body: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Compute {
            // The closure inherits the features of this function.
            Box::new(move |registers, mask| body(registers, mask))
        }
        // SAFETY: the processor has both features.
        return unsafe { with_features(body) };
    }
    Box::new(body)
}

/// The registers of an instruction with one result and up to three inputs.
#[derive(Clone, Copy)]
struct Operands {
    result: Register,
    sources: [Source; 3],
}

impl Operands {
    fn three<A: Lane, B: Lane, C: Lane, D: Lane>(
        self,
        function: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) -> Option<Compute> {
        let Self { result, sources: [a, b, c] } = self;
        (result.wide == D::WIDE).then(|| {
            widest(
                #[inline(always)]
                move |registers, mask| {
                    let (a_low, a_high) =
                        (registers.row(a.low), registers.row(if A::WIDE { a.high } else { a.low }));
                    let (b_low, b_high) =
                        (registers.row(b.low), registers.row(if B::WIDE { b.high } else { b.low }));
                    let (c_low, c_high) =
                        (registers.row(c.low), registers.row(if C::WIDE { c.high } else { c.low }));
                    let (mut low, mut high) = ([0; LANES], [0; LANES]);
                    for lane in 0..LANES {
                        let value = function(
                            A::from_words(a_low[lane], a_high[lane]),
                            B::from_words(b_low[lane], b_high[lane]),
                            C::from_words(c_low[lane], c_high[lane]),
                        );
                        (low[lane], high[lane]) = value.to_words();
                    }
                    registers.set_row(result.row, mask, &low);
                    if D::WIDE {
                        registers.set_row(result.row + 1, mask, &high);
                    }
                },
            )
        })
    }

    fn two<A: Lane, B: Lane, D: Lane>(
        self,
        function: impl Fn(A, B) -> D + Send + Sync + 'static,
    ) -> Option<Compute> {
        self.three(move |a, b, _: u32| function(a, b))
    }

    fn one<A: Lane, D: Lane>(self, function: impl Fn(A) -> D + Send + Sync + 'static) -> Option<Compute> {
        self.three(move |a, _: u32, _: u32| function(a))
    }

    fn swapped(self) -> Self {
        let [a, b, c] = self.sources;
        Self { sources: [b, a, c], ..self }
    }

    fn compare<T: Lane + PartialOrd>(self, relation: &str) -> Option<Compute> {
        match relation {
            "eq" => self.two(|a: T, b: T| a == b),
            "ne" => self.two(|a: T, b: T| (a < b) | (b < a)),
            "lt" => self.two(|a: T, b: T| a < b),
            "le" => self.two(|a: T, b: T| a <= b),
            "gt" => self.swapped().compare::<T>("lt"),
            "ge" => self.swapped().compare::<T>("le"),
            _ => None,
        }
    }

    fn compare_floats<T: Lane + PartialOrd>(self, relation: &str) -> Option<Compute> {
        match relation {
            "neu" => self.two(|a: T, b: T| a != b),
            "geu" => self.two(|a: T, b: T| !a.lt(&b)),
            "gtu" => self.two(|a: T, b: T| !a.le(&b)),
            "leu" => self.swapped().compare_floats::<T>("geu"),
            "ltu" => self.swapped().compare_floats::<T>("gtu"),
            _ => self.compare::<T>(relation),
        }
    }
}

/// A result in `f32`, with the GPU's one NaN.
#[inline(always)]
fn single(result: f32) -> u32 {
    if result.is_nan() { 0x7FFF_FFFF } else { result.to_bits() }
}

/// A result in `f64`, with the NaN that [`crate::float::Format::nan`] gives.
#[inline(always)]
fn double<const N: usize>(result: f64, operands: [f64; N]) -> u64 {
    let mut nan = 0xFFF8 << 48;
    for index in (0..N).rev() {
        nan = if operands[index].is_nan() { operands[index].to_bits() | 1 << 51 } else { nan };
    }
    if result.is_nan() { nan } else { result.to_bits() }
}

/// The loop for an instruction, if it has one.
pub fn find(opcode: &str, modifiers: &[String], results: &[Register], sources: &[Source]) -> Option<Compute> {
    let &[result] = results else { return None };
    let on = Operands { result, sources: [0, 1, 2].map(|i| sources.get(i).copied().unwrap_or(Source::ZERO)) };
    // Rounding to nearest is what the host does.
    let words: Vec<&str> = modifiers.iter().map(String::as_str).filter(|&word| word != "rn").collect();
    match (opcode, &words[..]) {
        ("mov", ["b16" | "u16" | "b32" | "u32" | "s32" | "f32" | "pred"]) => on.one(|a: u32| a),
        ("mov", ["b64" | "u64" | "s64" | "f64"]) => on.one(|a: Words| a),
        ("selp", ["b16" | "u16" | "b32" | "u32" | "s32" | "f32"]) => {
            on.three(|a: u32, b: u32, p: u32| a & p | b & !p)
        }
        ("selp", ["b64" | "u64" | "s64" | "f64"]) => {
            on.three(|a: u64, b: u64, p: bool| if p { a } else { b })
        }
        ("setp", [relation, "s32"]) => on.compare::<i32>(relation),
        ("setp", [relation, "u32" | "b32"]) => on.compare::<u32>(relation),
        ("setp", [relation, "s64"]) => on.compare::<i64>(relation),
        ("setp", [relation, "u64" | "b64"]) => on.compare::<u64>(relation),
        ("setp", [relation, "f32"]) => on.compare_floats::<f32>(relation),
        ("setp", [relation, "f64"]) => on.compare_floats::<f64>(relation),
        ("cvt", [to, from]) => conversion(to, from, on),
        ("cvt", ["rzi", "s32", "f32"]) => on.one(|a: f32| a as i32),
        (_, ["f32"]) => arithmetic_f32(opcode, on),
        (_, ["f64"]) => arithmetic_f64(opcode, on),
        _ => integer(opcode, &words, on),
    }
}

fn integer(opcode: &str, words: &[&str], on: Operands) -> Option<Compute> {
    match (opcode, words) {
        ("add", ["s32" | "u32"]) => on.two(u32::wrapping_add),
        ("add", ["s64" | "u64"]) => on.two(Words::plus),
        ("sub", ["s32" | "u32"]) => on.two(u32::wrapping_sub),
        ("sub", ["s64" | "u64"]) => on.two(u64::wrapping_sub),
        ("neg", ["s32"]) => on.one(u32::wrapping_neg),
        ("mul", ["lo", "s32" | "u32"]) => on.two(u32::wrapping_mul),
        ("mul", ["lo", "s64" | "u64"]) => on.two(u64::wrapping_mul),
        ("mul", ["hi", "s32"]) => on.two(|a: i32, b: i32| (i64::from(a).wrapping_mul(b.into()) >> 32) as i32),
        ("mul", ["hi", "u32"]) => on.two(|a: u32, b: u32| (u64::from(a).wrapping_mul(b.into()) >> 32) as u32),
        ("mul", ["wide", "s32"]) => on.two(|a: i32, b: i32| i64::from(a).wrapping_mul(b.into())),
        ("mul", ["wide", "u32"]) => on.two(|a: u32, b: u32| u64::from(a).wrapping_mul(b.into())),
        ("mad", ["lo", "s32" | "u32"]) => {
            on.three(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c))
        }
        ("mad", ["lo", "s64" | "u64"]) => {
            on.three(|a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c))
        }
        ("div", ["s32"]) => on.two(|a: i32, b: i32| if b == 0 { -1 } else { a.wrapping_div(b) }),
        ("rem", ["s32"]) => on.two(|a: i32, b: i32| if b == 0 { -1 } else { a.wrapping_rem(b) }),
        ("div", ["u32"]) => on.two(|a: u32, b: u32| a.checked_div(b).unwrap_or(!0)),
        ("rem", ["u32"]) => on.two(|a: u32, b: u32| a.checked_rem(b).unwrap_or(!0)),
        ("min", ["s32"]) => on.two(i32::min),
        ("max", ["s32"]) => on.two(i32::max),
        ("min", ["u32"]) => on.two(u32::min),
        ("max", ["u32"]) => on.two(u32::max),
        ("and", ["b32" | "pred"]) => on.two(|a: u32, b: u32| a & b),
        ("or", ["b32" | "pred"]) => on.two(|a: u32, b: u32| a | b),
        ("xor", ["b32" | "pred"]) => on.two(|a: u32, b: u32| a ^ b),
        ("not", ["b32" | "pred"]) => on.one(|a: u32| !a),
        ("and", ["b64"]) => on.two(|a: u64, b: u64| a & b),
        ("or", ["b64"]) => on.two(|a: u64, b: u64| a | b),
        ("xor", ["b64"]) => on.two(|a: u64, b: u64| a ^ b),
        ("shl", ["b32"]) => on.two(u32::unbounded_shl),
        ("shl", ["b64"]) => on.two(u64::unbounded_shl),
        ("shr", ["u32" | "b32"]) => on.two(u32::unbounded_shr),
        ("shr", ["u64" | "b64"]) => on.two(u64::unbounded_shr),
        ("shr", ["s32"]) => on.two(|a: i32, count: u32| a >> count.min(31)),
        ("shr", ["s64"]) => on.two(|a: i64, count: u32| a >> count.min(63)),
        _ => None,
    }
}

fn conversion(to: &str, from: &str, on: Operands) -> Option<Compute> {
    match (to, from) {
        ("s64" | "u64", "s32") => on.one(|a: i32| Words(a as u32, (a >> 31) as u32)),
        ("s64" | "u64", "u32") => on.one(|a: u32| Words(a, 0)),
        ("s32" | "u32", "s64" | "u64") => on.one(|a: u32| a),
        ("f32", "s32") => on.one(|a: i32| a as f32),
        ("f32", "u32") => on.one(|a: u32| a as f32),
        ("f64", "s32") => on.one(|a: i32| f64::from(a)),
        // Hosts keep a NaN's payload through these two, as a GPU does.
        ("f64", "f32") => on.one(|a: f32| f64::from(a)),
        ("f32", "f64") => on.one(|a: f64| a as f32),
        _ => None,
    }
}

fn arithmetic_f32(opcode: &str, on: Operands) -> Option<Compute> {
    match opcode {
        "add" => on.two(|a: f32, b: f32| single(a + b)),
        "sub" => on.two(|a: f32, b: f32| single(a - b)),
        "mul" => on.two(|a: f32, b: f32| single(a * b)),
        "div" => on.two(|a: f32, b: f32| single(a / b)),
        "fma" => on.three(|a: f32, b: f32, c: f32| single(a.mul_add(b, c))),
        "rcp" => on.one(|a: f32| single(1.0 / a)),
        "sqrt" => on.one(|a: f32| single(a.sqrt())),
        "neg" => on.one(|a: f32| single(-a)),
        "abs" => on.one(|a: f32| single(a.abs())),
        // Equal operands may be zeros of both signs.
        "min" => {
            on.two(|a: f32, b: f32| if a == b { a.to_bits() | b.to_bits() } else { single(lesser(a, b)) })
        }
        "max" => {
            on.two(|a: f32, b: f32| if a == b { a.to_bits() & b.to_bits() } else { single(-lesser(-a, -b)) })
        }
        _ => None,
    }
}

/// Unlike `f32::min`, it passes over a signalling NaN on every host.
#[inline(always)]
fn lesser(a: f32, b: f32) -> f32 {
    if a < b || b.is_nan() { a } else { b }
}

fn arithmetic_f64(opcode: &str, on: Operands) -> Option<Compute> {
    match opcode {
        "add" => on.two(|a: f64, b: f64| double(a + b, [b, a])),
        "sub" => on.two(|a: f64, b: f64| double(a - b, [b, a])),
        "mul" => on.two(|a: f64, b: f64| double(a * b, [b, a])),
        "div" => on.two(|a: f64, b: f64| double(a / b, [a, b])),
        "fma" => on.three(|a: f64, b: f64, c: f64| double(a.mul_add(b, c), [b, c, a])),
        "rcp" => on.one(|a: f64| double(1.0 / a, [a])),
        "sqrt" => on.one(|a: f64| double(a.sqrt(), [a])),
        "neg" => on.one(|a: f64| double(-a, [a])),
        "abs" => on.one(|a: f64| double(a.abs(), [a])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::modifiers::Modifiers;
    use crate::operation::Operation;
    use crate::registers::StoredRow;
    use crate::types::Type;

    /// Every combination of these, of which those with a loop are tested.
    fn mnemonics() -> Vec<String> {
        let opcodes = "mov selp add sub neg abs mul mul.lo mul.hi mul.wide mad.lo fma div rem rcp sqrt min max and \
            or xor not shl shr setp.eq setp.ne setp.lt setp.le setp.gt setp.ge setp.neu setp.ltu setp.leu \
            setp.gtu setp.geu cvt.s64 cvt.u64 cvt.u32 cvt.rn.f32 cvt.f64 cvt.rn.f64 cvt.rzi.s32";
        let types = ["pred", "b32", "u32", "s32", "f32", "b64", "u64", "s64", "f64"];
        opcodes.split(' ').flat_map(|opcode| types.map(|ty| format!("{opcode}.{ty}"))).collect()
    }

    #[test]
    fn every_loop_gives_the_bits_of_its_operation() {
        let edges = [0, 1, 31, 32, 64, !0, 1 << 31, 0x7F80_0000, 0x7FF0_0000, 0xFFF0_0000, 0x3F80_0000];
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(2);
        let mut tested = 0;
        for mnemonic in mnemonics() {
            let words: Vec<String> = mnemonic.split('.').map(str::to_owned).collect();
            let Some(operation) = Operation::of(&words[0], &mut Modifiers::new(&words[1..])) else {
                continue;
            };
            let register = |index: usize, ty: Type| Register { row: 2 * index as u32, wide: ty.bits == 64 };
            let inputs = operation.inputs.clone();
            let sources: Vec<Source> =
                inputs.iter().enumerate().map(|(i, &ty)| register(i, ty).into()).collect();
            let results = vec![register(3, operation.output)];
            let Some(vector) = find(&words[0], &words[1..], &results, &sources) else { continue };
            let scalar = operation.bind(results, sources);
            for _ in 0..200 {
                let mut word =
                    || if random.random() { random.random() } else { *edges.choose(&mut random).unwrap() };
                let mut rows = [[0; LANES]; 8].map(|row| row.map(|_: u32| word()));
                for (index, _) in inputs.iter().enumerate().filter(|(_, ty)| **ty == Type::PREDICATE) {
                    rows[2 * index] = rows[2 * index].map(|word: u32| (word & 1).wrapping_neg());
                }
                let mask = word();
                let [expected, found] = [&scalar, &vector].map(|compute| {
                    let mut rows = rows.map(StoredRow);
                    compute(&mut Registers { rows: &mut rows, constants: &[StoredRow::default()] }, mask);
                    rows
                });
                assert_eq!(expected, found, "{mnemonic}");
            }
            tested += 1;
        }
        assert!(tested > 150, "only {tested} instructions have loops");
    }
}
