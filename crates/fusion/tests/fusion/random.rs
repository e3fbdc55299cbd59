//! Seeded random programs.

use graphlaunch_fusion::{Array, ArrayId, Boundary, Formula, FormulaKind, Operand, Reduction, Step};
use graphlaunch_ir::{Expr, Number, Operator, ScalarType, Var};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::harness::Program;
use crate::workloads::{array, formula, program, real};

pub struct Random(pub ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn shape(&mut self) -> Vec<usize> {
        let rank = self.0.random_range(1..=3);
        let most = [300, 40, 14][rank - 1];
        let mut extent = || match self.0.random_range(0..6) {
            0 => self.0.random_range(1..4),
            1 | 2 => self.0.random_range(1..=most / 4) * 4,
            _ => self.0.random_range(4..=most),
        };
        (0..rank).map(|_| extent()).collect()
    }

    pub fn boundary(&mut self) -> Boundary {
        self.pick(&[Boundary::Clamp, Boundary::Wrap, Boundary::Value(Number::Int(3))])
    }

    /// A few steps on fields of one grid. Arrays 0 and 1 can be swapped; the last two have one element.
    pub fn program(&mut self, with_reductions: bool) -> Program {
        let shape =
            if with_reductions && self.chance(0.3) { vec![self.pick(&[91, 96]), 100] } else { self.shape() };
        let is_staggered = self.chance(0.3);
        let any = self.pick(ScalarType::ALL);
        let ty = self.pick(&[ScalarType::F32, ScalarType::F64, any, any]);
        let mut arrays = vec![Array::new(ty, &shape); 2];
        for _ in 0..2 {
            let own: Vec<usize> = shape
                .iter()
                .map(|extent| extent + if is_staggered { self.0.random_range(0..3) } else { 0 })
                .collect();
            let mut array = Array::new(if self.chance(0.3) { self.pick(ScalarType::ALL) } else { ty }, &own);
            if self.chance(0.3) {
                (array.can_swap, array.address_alignment) = (false, array.ty.size());
            }
            arrays.push(array);
        }
        arrays.extend([Array::new(ty, &[1]), Array::new(ty, &[1])]);

        let index = Var::fresh();
        let usual_boundary = if is_staggered && !with_reductions { Boundary::Clamp } else { self.boundary() };
        let mut steps = Vec::new();
        for _ in 0..self.0.random_range(1..=if with_reductions { 7 } else { 4 }) {
            let to = self.0.random_range(0..4);
            let boundary = Some(self.boundary())
                .filter(|boundary| self.chance(0.3) && !(is_staggered && *boundary == Boundary::Wrap));
            let (kind, to) = match self.0.random_range(0..if with_reductions { 14 } else { 10 }) {
                0 => {
                    steps.push(Step::Copy { from: ArrayId(to % 2), to: ArrayId(1 - to % 2) });
                    continue;
                }
                1 if to == 3 => {
                    steps.push(Step::Fill {
                        value: Expr::Var(index).binary(Operator::Remainder, Expr::int(5)),
                        to: ArrayId(to),
                    });
                    continue;
                }
                1..=3 => (FormulaKind::Map, to),
                4..=9 => (FormulaKind::Stencil(boundary.unwrap_or(usual_boundary)), to),
                10 => (FormulaKind::Map, 4 + to % 2),
                _ => (
                    FormulaKind::Reduce(self.pick(&[Reduction::Sum, Reduction::Min, Reduction::Max])),
                    4 + to % 2,
                ),
            };
            steps.push(Step::Formula(self.formula(&arrays, kind, to, index)));
            if self.chance(0.4) {
                steps.push(Step::Swap(ArrayId(0), ArrayId(1)));
            }
        }
        let mut program = Program { index, ..program(arrays, steps) };
        for id in 1..5 {
            program.arrays[id].live_after = self.chance(0.7);
            // A temporary that is written before it is read needs no contents, and then has none.
            if !program.arrays[id].live_after && id > 1 && is_written_first(&program.steps, ArrayId(id)) {
                program.contents[id] = None;
            }
        }
        program
    }

    fn formula(&mut self, arrays: &[Array], kind: FormulaKind, to: usize, index: Var) -> Formula {
        let shape = &arrays[if matches!(kind, FormulaKind::Reduce(_)) { 0 } else { to }].shape;
        let is_stencil = matches!(kind, FormulaKind::Stencil(_));
        let fitting: Vec<usize> =
            (0..6).filter(|id| if is_stencil { *id < 4 } else { arrays[*id].shape == *shape }).collect();
        let mut with = vec![("a", array(self.pick(&fitting))), ("b", array(self.pick(&fitting)))];
        let radius = self.pick(&[1, 1, 1, 2, 3]);
        let mut terms = Vec::new();
        for name in ["a", "b", "a", "a"].iter().take(self.0.random_range(2..=4)) {
            let mut offset =
                |_| if self.chance(0.6) { self.0.random_range(-radius..=radius) } else { 0 }.to_string();
            let offsets = shape.iter().map(&mut offset).collect::<Vec<_>>().join(", ");
            terms.push(if is_stencil && self.chance(0.8) {
                format!("{name}({offsets})")
            } else {
                name.to_string()
            });
        }
        let is_real = arrays[to].ty.is_float();
        let extras = [
            ("s", array(self.pick(&[4, 5]))),
            ("k", real(0.37)),
            ("n", Operand::Number { value: Expr::Var(index).binary(Operator::Add, Expr::int(2)), is_real }),
        ];
        for extra in extras {
            if self.chance(0.25) {
                terms.push(extra.0.into());
                with.push(extra);
            }
        }
        if self.chance(0.3) {
            terms.push(format!("i{}", self.0.random_range(0..shape.len())));
        }
        let combine = |left: String, right: String| match (is_real, self.0.random_range(0..5)) {
            (true, 0) => format!("({left} * 0.3f + {right} * 0.6f)"),
            (true, 1) => format!("({left} - {right}) * 0.7f"),
            (true, 2) => format!("({left} / (1.5f + fabsf({right})))"),
            (true, 3) => format!("(tanhf({left}) + {right} * 0.5)"),
            (true, _) => format!("({left} * 0.5f + {right} * 0.25f)"),
            (false, 0 | 1) => format!("((long long)({left}) * 3ull + (long long)({right}))"),
            (false, _) => format!("((long long)({left}) / 2 ^ (long long)({right}))"),
        };
        let text = terms.into_iter().reduce(combine).unwrap();
        let text = if self.chance(0.2) {
            format!("const auto v = {text};\nif (v == 1) return 2;\nreturn v;")
        } else {
            text
        };
        formula(kind, &text, &with, to)
    }
}

fn is_written_first(steps: &[Step], id: ArrayId) -> bool {
    let first = steps.iter().find_map(|step| match step {
        Step::Formula(formula) if formula.with.iter().any(|(_, operand)| *operand == Operand::Array(id)) => {
            Some(false)
        }
        Step::Formula(Formula { to, .. }) | Step::Fill { to, .. } => (*to == id).then_some(true),
        _ => None,
    });
    first.unwrap_or(true)
}
