//! Formulas: `map`, `stencil` and `reduce` steps.

use std::sync::Arc;

use crate::{Declared, Number};

/// A step that is CUDA C for each cell. It reads all its inputs before it writes its output.
#[derive(Clone, Debug)]
pub struct Formula {
    /// Which of the three it is.
    pub kind: FormulaKind,
    /// An expression, or a function body if it has a `return`.
    pub text: Arc<str>,
    /// The names that the text uses.
    pub with: Arc<[(String, FormulaInput)]>,
    /// The output's extents.
    pub shape: Vec<usize>,
    /// The arrays of `with` and then the output as operands, and the numbers of `with` as values.
    pub declared: Declared,
}

/// What a name in a formula stands for.
#[derive(Clone, Debug)]
pub enum FormulaInput {
    /// The next operand, with these extents.
    Array(Vec<usize>),
    /// The next value.
    Number {
        /// Whether the text sees a floating-point number rather than an integer.
        is_real: bool,
    },
}

/// What a formula does with its text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FormulaKind {
    /// Evaluates it for each cell of the output.
    Map,
    /// The same, with neighbours at constant offsets.
    Stencil(Boundary),
    /// Evaluates it for each cell of the inputs, and combines the terms into one cell.
    Reduce(Reduction),
}

/// What a stencil finds beyond an input's bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boundary {
    /// The nearest cell.
    Clamp,
    /// The cell as far in from the opposite side.
    Wrap,
    /// This number, as a cell of the input would hold it.
    Value(Number),
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// Their sum. Integers wrap around.
    Sum,
    /// The least, or NaN if any is.
    Min,
    /// The greatest, or NaN if any is.
    Max,
}
