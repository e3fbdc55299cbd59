//! What the generator is given.

use graphlaunch_ir::{Expr, FormulaKind, ScalarType, Site};

/// An index into the slice of [`Array`]s. The scratch arrays of a result follow the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrayId(pub usize);

/// Contiguous cells in device memory. Distinct arrays must not overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    /// The type of a cell.
    pub ty: ScalarType,
    /// The extents, slowest axis first.
    pub shape: Vec<usize>,
    /// A power of two that divides the address, also after any swap. More than 16 gains nothing.
    pub address_alignment: usize,
    /// Whether anything needs the value once the steps are done; for a loop, once all its passes are.
    pub live_after: bool,
    /// Whether an [`Action::Swap`](crate::Action::Swap) may name it. A view cannot be swapped.
    pub can_swap: bool,
    /// Whether it is one element of a table, and each pass of a loop reads the next. A tiled launch is given the
    /// element of its first pass, and reads one for each pass.
    pub advances: bool,
}

impl Array {
    /// A whole buffer whose value matters.
    pub fn new(ty: ScalarType, shape: &[usize]) -> Self {
        Self {
            ty,
            shape: shape.to_vec(),
            address_alignment: 16,
            live_after: true,
            can_swap: true,
            advances: false,
        }
    }

    /// The number of cells.
    pub fn cells(&self) -> usize {
        self.shape.iter().product()
    }

    /// Scratch that can take this array's place in a swap.
    pub(crate) fn twin(&self) -> Self {
        Self { live_after: false, can_swap: true, ..self.clone() }
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.ty == other.ty && self.shape == other.shape && self.address_alignment == other.address_alignment
    }
}

/// What a name in a formula stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// An array's cells.
    Array(ArrayId),
    /// A number, the same for every cell.
    Number {
        /// A constant, or arithmetic on parameters and loop indices.
        value: Expr,
        /// Whether the text sees a floating-point number rather than an integer.
        is_real: bool,
    },
}

/// A `map`, `stencil` or `reduce` step. It reads all its inputs before it writes its output.
#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    /// Which of the three it is.
    pub kind: FormulaKind,
    /// A CUDA C expression, or a function body if it has a `return`.
    pub text: String,
    /// Where the compiler's errors in the text should point.
    pub site: Site,
    /// The names that the text uses.
    pub with: Vec<(String, Operand)>,
    /// The output.
    pub to: ArrayId,
}

/// A step that can be fused.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A formula.
    Formula(Formula),
    /// Exchanges the contents of two arrays of one type and shape.
    Swap(ArrayId, ArrayId),
    /// Sets every cell.
    Fill {
        /// The value, which must fit the array's type.
        value: Expr,
        /// The array.
        to: ArrayId,
    },
    /// Copies between arrays of one type and size.
    Copy {
        /// The source.
        from: ArrayId,
        /// The destination.
        to: ArrayId,
    },
}
