//! Single steps against the same arithmetic on the host.

use graphlaunch::Device;
use graphlaunch_fusion::{Array, Boundary, FormulaKind, Reduction, Step};
use graphlaunch_ir::{Number, ScalarType};
use rand::Rng;

use crate::for_seeds;
use crate::harness::{Program, compile, with_one_nan};
use crate::random::Random;
use crate::workloads::{array, formula, program, real};

on_both_devices!(
    stencils_find_their_neighbours,
    sums_have_the_documented_order,
    every_type_reduces,
    a_nan_wins_a_minimum_and_a_maximum
);

fn cells(program: &Program, id: usize) -> Vec<f64> {
    let ty = program.arrays[id].ty;
    let bytes = program.contents[id].as_ref().unwrap();
    bytes.chunks(ty.size()).map(|cell| Number::from_bytes(cell, ty).as_real()).collect()
}

/// Integers wrap around, as they do on the device.
fn bytes(values: impl IntoIterator<Item = f64>, ty: ScalarType) -> Vec<u8> {
    let bits = |value: f64| {
        if ty.is_float() { Number::Real(value).to_bits(ty).unwrap() } else { value as i64 as u64 }
    };
    with_one_nan(
        values.into_iter().flat_map(|value| bits(value).to_le_bytes().into_iter().take(ty.size())).collect(),
        ty,
    )
}

fn run(device: &Device, program: &Program) -> Vec<Vec<u8>> {
    program.run_plain(device, &compile(device, &program.singles()), 1)
}

fn indices(mut cell: usize, shape: &[usize]) -> Vec<i64> {
    let mut indices = vec![0; shape.len()];
    for (index, extent) in indices.iter_mut().zip(shape).rev() {
        (*index, cell) = ((cell % extent) as i64, cell / extent);
    }
    indices
}

fn stencils_find_their_neighbours(device: &Device) {
    for_seeds(24, |seed| {
        let mut random = Random::new(seed);
        let ty = ScalarType::ALL[seed as usize % ScalarType::ALL.len()];
        let shape = if seed % 12 == 2 { vec![370, 367 + seed as usize / 12 % 2] } else { random.shape() };
        let (boundary, is_in_place) = (random.boundary(), random.chance(0.3));
        let mut own = |extent: &usize| {
            if is_in_place { *extent } else { (extent + random.pick(&[0, 1, 1, 3]) - 1).max(1) }
        };
        let extents: Vec<usize> = shape.iter().map(&mut own).collect();
        let taps = [0, 1].map(|_| shape.iter().map(|_| random.0.random_range(-5..=5)).collect::<Vec<i64>>());
        let [one, other] =
            [0, 1].map(|tap| taps[tap].iter().map(i64::to_string).collect::<Vec<_>>().join(","));
        let text = format!("t({one}) * 2 + t({other}) + i{} % 3", shape.len() - 1);
        let to = usize::from(!is_in_place);
        let step = Step::Formula(formula(FormulaKind::Stencil(boundary), &text, &[("t", array(0))], to));
        let input = Array { can_swap: random.chance(0.5), ..Array::new(ty, &extents) };
        let program = program(vec![input, Array::new(ty, &shape)], vec![step]);

        let input = cells(&program, 0);
        let neighbour = |at: &[i64], offsets: &[i64]| {
            let mut cell = 0;
            for ((index, offset), &extent) in at.iter().zip(offsets).zip(&extents) {
                let (index, extent) = (index + offset, extent as i64);
                cell = cell * extent
                    + match boundary {
                        Boundary::Wrap => index.rem_euclid(extent),
                        Boundary::Value(value) if !(0..extent).contains(&index) => return value.as_real(),
                        _ => index.clamp(0, extent - 1),
                    };
            }
            input[cell as usize]
        };
        let round = |value: f64| if ty == ScalarType::F64 { value } else { f64::from(value as f32) };
        let expected = (0..shape.iter().product()).map(|cell| indices(cell, &shape)).map(|at| {
            round(
                round(neighbour(&at, &taps[0]) * 2.0 + neighbour(&at, &taps[1]))
                    + (at[at.len() - 1] % 3) as f64,
            )
        });
        assert!(
            run(device, &program)[to] == bytes(expected, ty),
            "seed {seed}: {text} on {ty} {extents:?}, {boundary:?}"
        );
    });
}

/// The order of a sum, as `docs/formulas.md` gives it.
fn ordered_sum(terms: &[f32]) -> f32 {
    let halve = |lanes: &[f32]| {
        let mut lanes: Vec<f32> = lanes.iter().copied().chain([0.0; 32]).take(32).collect();
        for half in [16, 8, 4, 2, 1] {
            (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
        }
        lanes[0]
    };
    let (blocks, threads) =
        if terms.len() <= 8192 { (1, 1024) } else { (terms.len().div_ceil(1024).min(1024), 256) };
    let mut totals = vec![0.0; blocks * threads];
    terms.iter().enumerate().for_each(|(cell, term)| totals[cell / 4 % (blocks * threads)] += term);
    let block_total = |block: &[f32]| halve(&block.chunks(32).map(halve).collect::<Vec<_>>());
    let partial: Vec<f32> = totals.chunks(threads).map(block_total).collect();
    if blocks == 1 { partial[0] } else { ordered_sum(&partial) }
}

fn sums_have_the_documented_order(device: &Device) {
    for count in [1, 5, 131, 4096, 8191, 8193, 50_000, 1_100_001] {
        let sum =
            formula(FormulaKind::Reduce(Reduction::Sum), "x * k", &[("x", array(0)), ("k", real(0.3))], 1);
        let arrays = [count, 1].map(|count| Array::new(ScalarType::F32, &[count])).to_vec();
        let program = program(arrays, vec![Step::Formula(sum)]);
        let terms: Vec<f32> = cells(&program, 0).iter().map(|cell| *cell as f32 * 0.3).collect();
        assert_eq!(run(device, &program)[1], ordered_sum(&terms).to_le_bytes(), "{count} terms");
    }
}

fn every_type_reduces(device: &Device) {
    for (at, &ty) in ScalarType::ALL.iter().enumerate() {
        let kinds = [Reduction::Sum, Reduction::Min, Reduction::Max].map(FormulaKind::Reduce);
        let shift = if ty.is_float() || ty.is_signed_integer() { -9 } else { 9 };
        let text = format!("(int)(x * 4) % 5 + {shift}");
        let steps =
            (0..3).map(|at| Step::Formula(formula(kinds[at], &text, &[("x", array(0))], at + 1))).collect();
        let arrays = [[77, 8200][at % 2], 1, 1, 1].map(|count| Array::new(ty, &[count])).to_vec();
        let program = program(arrays, steps);
        let terms = || cells(&program, 0).into_iter().map(|cell| f64::from((cell * 4.0) as i32 % 5 + shift));
        let totals = [terms().sum(), terms().fold(f64::MAX, f64::min), terms().fold(f64::MIN, f64::max)];
        assert_eq!(run(device, &program)[1..], totals.map(|total| bytes([total], ty)), "{ty}");
    }
}

fn a_nan_wins_a_minimum_and_a_maximum(device: &Device) {
    let step = |how, to| {
        Step::Formula(formula(
            FormulaKind::Reduce(how),
            "i0 == 70 ? sqrtf(-1 - x) : x",
            &[("x", array(0))],
            to,
        ))
    };
    let arrays = [200, 1, 1].map(|count| Array::new(ScalarType::F32, &[count])).to_vec();
    let results = run(device, &program(arrays, vec![step(Reduction::Min, 1), step(Reduction::Max, 2)]));
    assert_eq!(results[1..], [[0xff; 4]; 2]);
}
