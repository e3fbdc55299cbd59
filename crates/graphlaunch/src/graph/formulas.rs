//! Steps that are written as CUDA C expressions, and can therefore be fused.

use graphlaunch_compiler::check_formula;
use graphlaunch_ir::{
    self as ir, Access, Boundary, Declared, FormulaInput, FormulaKind, Op, Site, Step, StepError, Storage,
};

use crate::arguments::Given;
use crate::buffer::Part;
use crate::{Argument, Error, Graph, Result, Value, View};

/// A CUDA C expression, or a function body if it has a `return`, with what its names stand for.
///
/// A buffer's bare name is the cell itself, a buffer of one element is the same for every cell, and
/// `i0`, `i1` and `i2` are the cell's indices.
#[derive(Clone, Debug)]
#[must_use]
pub struct Formula {
    text: String,
    with: Vec<(String, Argument)>,
}

/// What a stencil finds beyond an input's bounds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Edge {
    /// The nearest cell.
    Clamp,
    /// The cell as far in from the opposite side.
    Wrap,
    /// This number, which must be a constant.
    Value(Value),
}

/// How a reduction combines its terms. The order is fixed, so the bits are too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// The least, or NaN if any is.
    Min,
    /// The greatest, or NaN if any is.
    Max,
}

impl Formula {
    /// A formula that names nothing yet.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), with: Vec::new() }
    }

    /// Lets `name` stand for a buffer, a view, a number, a loop's index or a parameter.
    pub fn with(mut self, name: &str, operand: impl Into<Argument>) -> Self {
        self.with.push((name.into(), operand.into()));
        self
    }
}

impl Graph {
    /// Sets each cell of `to` to the formula's value there. All inputs are read before it is written.
    ///
    /// # Safety
    /// The text is compiled as CUDA C, and must touch no memory but through its names.
    #[track_caller]
    pub unsafe fn map<T>(&mut self, formula: Formula, to: &View<T>) -> Result<()> {
        self.formula_at(Site::caller(), FormulaKind::Map, formula, &to.part)
    }

    /// The same as [`Self::map`], with neighbours at constant offsets, slowest axis first: `t(-1, 0)`.
    ///
    /// # Safety
    /// As for [`Self::map`].
    #[track_caller]
    pub unsafe fn stencil<T>(&mut self, formula: Formula, edge: Edge, to: &View<T>) -> Result<()> {
        let site = Site::caller();
        let boundary =
            match edge {
                Edge::Clamp => Boundary::Clamp,
                Edge::Wrap => Boundary::Wrap,
                Edge::Value(value) => Boundary::Value(value.0.constant().ok_or_else(|| {
                    Error::input(format!("{site}: stencil: the edge must be a plain number"))
                })?),
            };
        self.formula_at(site, FormulaKind::Stencil(boundary), formula, &to.part)
    }

    /// Combines the formula's values at all cells of its inputs into the one element of `to`.
    ///
    /// # Safety
    /// As for [`Self::map`].
    #[track_caller]
    pub unsafe fn reduce<T>(&mut self, formula: Formula, reduction: Reduction, to: &View<T>) -> Result<()> {
        let reduction = match reduction {
            Reduction::Sum => ir::Reduction::Sum,
            Reduction::Min => ir::Reduction::Min,
            Reduction::Max => ir::Reduction::Max,
        };
        self.formula_at(Site::caller(), FormulaKind::Reduce(reduction), formula, &to.part)
    }

    pub(crate) fn formula_at(
        &mut self,
        site: Site,
        kind: FormulaKind,
        formula: Formula,
        to: &Part,
    ) -> Result<()> {
        let mut declared = Declared::default();
        let (mut with, at_site) = (Vec::new(), |error: Error| error.at(&site));
        for (name, Argument(given)) in formula.with {
            let input = match given {
                Given::Memory(part) => {
                    FormulaInput::Array(self.array(&mut declared, &part, Access::READ).map_err(at_site)?)
                }
                Given::Number(value, typing) => {
                    let is_real = typing.is_float().unwrap_or_else(|| self.program.is_real(&value));
                    declared.values.push(value);
                    FormulaInput::Number { is_real }
                }
                other => {
                    return Err(Error::input(format!(
                        "{site}: `{name}` must be a buffer or a number, but is {}",
                        other.describe()
                    )));
                }
            };
            with.push((name, input));
        }
        let shape = self.array(&mut declared, to, Access::WRITE).map_err(at_site)?;
        let formula = ir::Formula { kind, text: formula.text.into(), with: with.into(), shape, declared };
        let checked = check_formula(&self.program, &formula, &site);
        let step = Step { op: Op::Formula(Box::new(formula)), site };
        checked.map_err(|cause| Error::step(StepError::new(&self.program, &step, cause)))?;
        self.push(step.site, step.op)?;
        self.resources.has_formulas = true;
        Ok(())
    }

    /// Adds an operand, and gives its extents.
    fn array(&mut self, declared: &mut Declared, part: &Part, access: Access) -> Result<Vec<usize>> {
        let shape = part.shape.clone().filter(|_| part.allocation.storage != Storage::Constant);
        let refuse = || {
            Error::input(format!(
                "a formula cannot use `{}`: it is a __constant__ variable, or its length varies",
                part.allocation.name()
            ))
        };
        declared.operands.push((self.slice(part)?, access));
        shape.map(|shape| if shape.is_empty() { vec![1] } else { shape }).ok_or_else(refuse)
    }
}
