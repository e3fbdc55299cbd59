//! Programs that the tests and the benchmark share.

use graphlaunch_fusion::{Array, ArrayId, Boundary, Formula, FormulaKind, Operand, Reduction, Step};
use graphlaunch_ir::{Expr, Number, ScalarType, Site, Var};

use crate::harness::Program;

pub fn real(value: f64) -> Operand {
    Operand::Number { value: Expr::Number(Number::Real(value)), is_real: true }
}

pub fn array(id: usize) -> Operand {
    Operand::Array(ArrayId(id))
}

pub fn formula(kind: FormulaKind, text: &str, with: &[(&str, Operand)], to: usize) -> Formula {
    let with = with.iter().map(|(name, operand)| ((*name).into(), operand.clone())).collect();
    Formula { kind, text: text.into(), site: Site::new("plan.toml", 7), with, to: ArrayId(to) }
}

fn step(kind: FormulaKind, text: &str, with: &[(&str, Operand)], to: usize) -> Step {
    Step::Formula(formula(kind, text, with, to))
}

/// The live arrays start with values from 0 to 1, or to 100 for integers.
pub fn program(arrays: Vec<Array>, steps: Vec<Step>) -> Program {
    let mut state = 1u32;
    let mut fill = |array: &Array| {
        let mut bytes = Vec::new();
        for _ in 0..array.cells() {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let value = match array.ty.is_float() {
                true => Number::Real(f64::from(state) / f64::from(u32::MAX)),
                false => Number::Int(((state >> 8) % 100).into()),
            };
            bytes.extend(&value.to_bits(array.ty).unwrap().to_le_bytes()[..array.ty.size()]);
        }
        bytes
    };
    let contents = arrays.iter().map(|array| array.live_after.then(|| fill(array))).collect();
    Program { arrays, contents, steps, index: Var::fresh() }
}

/// The rule of `benchmarks/fusion`, in two or three dimensions.
pub fn heat(shape: &[usize]) -> Program {
    let text = match shape.len() {
        2 => {
            "t + 0.01f * (p + (t(-1,0) + t(1,0) - 2 * t) * 3.f + (t(0,-1) + t(0,1) - 2 * t) * 3.f + (0.5f - t) * 0.1f)"
        }
        _ => {
            "0.39f * t + 0.1f * (t(0,0,-1) + t(0,0,1) + t(0,-1,0) + t(0,1,0) + t(-1,0,0) + t(1,0,0)) + 0.01f * p"
        }
    };
    let update = step(FormulaKind::Stencil(Boundary::Clamp), text, &[("t", array(0)), ("p", array(2))], 1);
    program(vec![Array::new(ScalarType::F32, shape); 3], vec![update, Step::Swap(ArrayId(0), ArrayId(1))])
}

/// Yee's scheme on six staggered fields, as in `examples/fdtd`.
pub fn fdtd(nx: usize, ny: usize, nz: usize) -> Program {
    let extras = [[1, 1, 0], [1, 0, 1], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 0]];
    let arrays = extras.map(|[z, y, x]| Array::new(ScalarType::F64, &[nz + z, ny + y, nx + x])).to_vec();
    let mut steps = Vec::new();
    for is_electric in [false, true] {
        for along in 0..3 {
            let (next, last) = ((along + 1) % 3, (along + 2) % 3);
            let offsets =
                |axis: usize, by: i32| [2, 1, 0].map(|at| (by * i32::from(at == axis)).to_string()).join(",");
            let (own, other) = if is_electric { (0, 3) } else { (3, 0) };
            let text = if is_electric {
                let inside = |axis: usize| format!("i{0} > 0 && i{0} < {1}", 2 - axis, [nx, ny, nz][axis]);
                let curl =
                    format!("ca * (a - a({})) - cb * (b - b({}))", offsets(next, -1), offsets(last, -1));
                format!("{} && {} ? f + ({curl}) : f", inside(next), inside(last))
            } else {
                format!("f - (ca * (a({}) - a) - cb * (b({}) - b))", offsets(next, 1), offsets(last, 1))
            };
            let fields = [("f", array(own + along)), ("a", array(other + last)), ("b", array(other + next))];
            let with = [&fields[..], &[("ca", real(0.5)), ("cb", real(0.5))]].concat();
            steps.push(step(
                FormulaKind::Stencil(Boundary::Value(Number::Int(0))),
                &text,
                &with,
                own + along,
            ));
        }
    }
    program(arrays, steps)
}

/// One side of the break in `examples/nested`: `maps` maps through temporaries.
pub fn chain(cells: usize, maps: usize) -> Program {
    let live = Array::new(ScalarType::F32, &[cells]);
    let temporary = Array { live_after: false, ..live.clone() };
    let texts = ["x * 1.01f", "x + 0.1f", "fmaxf(x, 0.f)", "tanhf(x)"];
    let link = |at: usize| {
        let (from, to) =
            (if at == 0 { 0 } else { 2 + (at - 1) % 2 }, if at + 1 == maps { 1 } else { 2 + at % 2 });
        step(FormulaKind::Map, texts[at % 4], &[("x", array(from))], to)
    };
    program(vec![live.clone(), live, temporary.clone(), temporary], (0..maps).map(link).collect())
}

/// A pass of conjugate gradients for Poisson's equation.
pub fn conjugate_gradients(n: usize) -> Program {
    let (grid, one) = (Array::new(ScalarType::F64, &[n, n]), Array::new(ScalarType::F64, &[1]));
    let temporary = |array: &Array| Array { live_after: false, ..array.clone() };
    let arrays = vec![
        grid.clone(),
        grid.clone(),
        grid.clone(),
        temporary(&grid),
        one.clone(),
        temporary(&one),
        temporary(&one),
    ];
    let [x, r, p, q, rr, pq, next] = [0, 1, 2, 3, 4, 5, 6];
    let (sum, walls) =
        (FormulaKind::Reduce(Reduction::Sum), FormulaKind::Stencil(Boundary::Value(Number::Int(0))));
    let scaled = |u, v, top, bottom| {
        [("u", array(u)), ("v", array(v)), ("top", array(top)), ("bottom", array(bottom))]
    };
    let steps = vec![
        step(walls, "4 * p - p(-1,0) - p(1,0) - p(0,-1) - p(0,1)", &[("p", array(p))], q),
        step(sum, "p * q", &[("p", array(p)), ("q", array(q))], pq),
        step(FormulaKind::Map, "u + top / bottom * v", &scaled(x, p, rr, pq), x),
        step(FormulaKind::Map, "u - top / bottom * v", &scaled(r, q, rr, pq), r),
        step(sum, "r * r", &[("r", array(r))], next),
        step(FormulaKind::Map, "u + top / bottom * v", &scaled(r, p, next, rr), p),
        Step::Copy { from: ArrayId(next), to: ArrayId(rr) },
    ];
    program(arrays, steps)
}

/// A loop of one stencil and a swap.
pub fn iterated(ty: ScalarType, shape: &[usize], boundary: Boundary, text: &str) -> Program {
    let update = step(FormulaKind::Stencil(boundary), text, &[("t", array(0))], 1);
    program(vec![Array::new(ty, shape); 2], vec![update, Step::Swap(ArrayId(0), ArrayId(1))])
}
