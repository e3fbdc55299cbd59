//! What is refused, and where errors point.

use graphlaunch::{Device, Source};
use graphlaunch_fusion::{Array, Boundary, Formula, FormulaKind, Operand, Reduction, check, single};
use graphlaunch_ir::{Number, ScalarType, Site};
use graphlaunch_model::DeviceProfile;

use crate::workloads::{array, formula, real};

fn arrays() -> Vec<Array> {
    [&[4, 6][..], &[4, 6], &[5], &[1], &[0]].map(|shape| Array::new(ScalarType::U8, shape)).to_vec()
}

#[test]
fn bad_formulas_are_refused() {
    let (map, stencil, sum) =
        (FormulaKind::Map, FormulaKind::Stencil(Boundary::Clamp), FormulaKind::Reduce(Reduction::Sum));
    let x = |id| vec![("x", array(id))];
    type Case<'a> = (FormulaKind, &'a str, Vec<(&'a str, Operand)>, usize, &'a str);
    let cases: [Case; 20] = [
        (map, " // x", x(0), 1, "is empty"),
        (map, "1", x(0), 1, "never uses `x`"),
        (map, "x)", x(0), 1, "closes nothing"),
        (map, "(x", x(0), 1, "lacks a closing `)`"),
        (map, "x /*", x(0), 1, "never ends"),
        (map, "x\n#define y", x(0), 1, "preprocessor"),
        (map, "x + threadIdx.x", x(0), 1, "cannot use `threadIdx`"),
        (map, "x + i2", x(0), 1, "has no axis 2"),
        (map, "x(0, 1)", x(0), 1, "only a stencil"),
        (map, "x", x(2), 1, "has the shape [5], but it must have [4, 6]"),
        (map, "x", x(3), 4, "no cells"),
        (map, "x", [x(0), x(1)].concat(), 1, "given twice"),
        (map, "i0", vec![("i0", array(0))], 1, "a cell's index"),
        (map, "k", vec![("k", real(1e300))], 1, "does not fit f32"),
        (stencil, "x(1)", x(0), 1, "one offset for each axis"),
        (stencil, "x(i0, 0)", x(0), 1, "whole numbers written out"),
        (stencil, "x(1)", x(2), 1, "as many axes"),
        (FormulaKind::Stencil(Boundary::Value(Number::Int(-1))), "x(1, 0)", x(0), 1, "does not fit `x`"),
        (sum, "x", x(0), 1, "gives one element"),
        (sum, "1", vec![], 3, "needs a buffer"),
    ];
    for (kind, text, with, to, expected) in cases {
        let message = check(&arrays(), &formula(kind, text, &with, to)).unwrap_err();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn the_compiler_points_into_the_text() {
    let text = "int v = x(0, 1);\nreturn v + mistake;";
    let wrong = formula(FormulaKind::Stencil(Boundary::Wrap), text, &[("x", array(0))], 1);
    let form = single(&arrays(), &wrong, &DeviceProfile::simulator()).unwrap();
    let message = Device::cpu()
        .unwrap()
        .load(Source::cuda("generated.cu", &*form.kernels[0].source))
        .unwrap_err()
        .to_string();
    assert!(message.contains("plan.toml(8)") || message.contains("plan.toml:8"), "{message}");
    assert!(message.contains("return v + mistake;"), "{message}");
}

#[test]
fn equal_steps_share_a_kernel() {
    let name = |factor, from, to, line| {
        let scale = formula(FormulaKind::Map, "x * k", &[("x", array(from)), ("k", real(factor))], to);
        let scale = Formula { site: Site::new("a \"b\\.toml", line), ..scale };
        single(&arrays(), &scale, &DeviceProfile::simulator()).unwrap().kernels.remove(0).name
    };
    assert_eq!(name(2.0, 0, 1, 3), name(0.5, 1, 0, 9));
}
