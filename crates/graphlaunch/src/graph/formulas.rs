//! Steps that are written as CUDA C expressions, and can therefore be fused.

use std::sync::Arc;

use graphlaunch_compiler::{Input, check_formula};
use graphlaunch_fusion::{self as fusion, Kind};
use graphlaunch_ir::{Access, Foreign, ForeignKind, Op, Site, Step, StepError, Storage};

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
        self.formula_at(Site::caller(), Kind::Map, formula, &to.part)
    }

    /// The same as [`Self::map`], with neighbours at constant offsets, slowest axis first: `t(-1, 0)`.
    ///
    /// # Safety
    /// As for [`Self::map`].
    #[track_caller]
    pub unsafe fn stencil<T>(&mut self, formula: Formula, edge: Edge, to: &View<T>) -> Result<()> {
        let site = Site::caller();
        let edge =
            match edge {
                Edge::Clamp => fusion::Edge::Clamp,
                Edge::Wrap => fusion::Edge::Wrap,
                Edge::Value(value) => fusion::Edge::Value(value.0.constant().ok_or_else(|| {
                    Error::input(format!("{site}: stencil: the edge must be a plain number"))
                })?),
            };
        self.formula_at(site, Kind::Stencil(edge), formula, &to.part)
    }

    /// Combines the formula's values at all cells of its inputs into the one element of `to`.
    ///
    /// # Safety
    /// As for [`Self::map`].
    #[track_caller]
    pub unsafe fn reduce<T>(&mut self, formula: Formula, reduction: Reduction, to: &View<T>) -> Result<()> {
        let reduction = match reduction {
            Reduction::Sum => fusion::Reduction::Sum,
            Reduction::Min => fusion::Reduction::Min,
            Reduction::Max => fusion::Reduction::Max,
        };
        self.formula_at(Site::caller(), Kind::Reduce(reduction), formula, &to.part)
    }

    pub(crate) fn formula_at(&mut self, site: Site, kind: Kind, formula: Formula, to: &Part) -> Result<()> {
        let step_kind = match kind {
            Kind::Map => ForeignKind::Map,
            Kind::Stencil(_) => ForeignKind::Stencil,
            Kind::Reduce(_) => ForeignKind::Reduce,
        };
        let mut foreign = Foreign {
            id: self.resources.formulas.len(),
            kind: step_kind,
            operands: Vec::new(),
            values: Vec::new(),
            unknown: None,
        };
        let (mut with, at_site) = (Vec::new(), |error: Error| error.at(&site));
        for (name, Argument(given)) in formula.with {
            let input = match given {
                Given::Memory(part) => {
                    Input::Array(self.array(&mut foreign, &part, Access::READ).map_err(at_site)?)
                }
                Given::Number(value, typing) => {
                    let is_real = typing.is_float().unwrap_or_else(|| self.program.is_real(&value));
                    foreign.values.push(value);
                    Input::Number(is_real)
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
        let shape = self.array(&mut foreign, to, Access::WRITE).map_err(at_site)?;
        let (formula, step) = (
            graphlaunch_compiler::Formula { kind, text: formula.text, with, shape },
            Step { op: Op::Foreign(Box::new(foreign)), site },
        );
        check_formula(&self.program, &formula, &step)
            .map_err(|cause| Error::step(StepError::new(&self.program, &step, cause)))?;
        self.push(step.site, step.op)?;
        self.resources.formulas.push(Arc::new(formula));
        Ok(())
    }

    /// Adds an operand, and gives its extents.
    fn array(&mut self, foreign: &mut Foreign, part: &Part, access: Access) -> Result<Vec<usize>> {
        let shape = part.shape.clone().filter(|_| part.allocation.storage != Storage::Constant);
        let refuse = || {
            Error::input(format!(
                "a formula cannot use `{}`: it is a __constant__ variable, or its length varies",
                part.allocation.name()
            ))
        };
        foreign.operands.push((self.slice(part)?, access));
        shape.map(|shape| if shape.is_empty() { vec![1] } else { shape }).ok_or_else(refuse)
    }
}
