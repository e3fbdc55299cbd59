//! What the generator gives back.

use graphlaunch_ir::{Expr, ScalarType};

use crate::{Array, ArrayId};

/// Steps as kernels and the actions that use them.
#[derive(Clone, Debug, PartialEq)]
pub struct Lowered {
    /// The kernels, each once.
    pub kernels: Vec<Kernel>,
    /// Arrays that have no value before or after the actions. Their ids follow the caller's.
    pub scratch: Vec<Array>,
    /// What to do, in order.
    pub actions: Vec<Action>,
    /// For a loop, a cheaper stand-in for `actions` wherever at least one more pass follows, in any form.
    /// It leaves out what that pass overwrites unread, such as the other half of a swap.
    pub interior: Option<Vec<Action>>,
    /// How many passes of a loop the actions make; 1 for anything else.
    pub passes: u64,
    /// A line for the compile report.
    pub summary: String,
    /// The model's time for one pass in a batched graph, by way of `interior` if there is one.
    pub predicted_microseconds_a_pass: f64,
}

/// One kernel's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its `extern "C"` name. Kernels of one name differ at most in the sites that their errors point to.
    pub name: String,
    /// CUDA C that needs no header. Any sources can be joined into one compilation, repeats included.
    pub source: String,
}

/// One thing for the runtime to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Launches a kernel.
    Launch(Launch),
    /// Exchanges two arrays' contents, by renaming. Either may have no value.
    Swap(ArrayId, ArrayId),
    /// Copies a whole array.
    Copy {
        /// The source.
        from: ArrayId,
        /// The destination.
        to: ArrayId,
    },
}

/// A kernel launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// An index into [`Lowered::kernels`].
    pub kernel: usize,
    /// Blocks, x first.
    pub grid: [u32; 3],
    /// Threads of a block, x first.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory, which may be more than 48 KiB.
    pub shared: u32,
    /// One for each parameter.
    pub arguments: Vec<Argument>,
}

/// A kernel argument.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// An array's address. The parameter points to the array's type, or to `unsigned short` for 16-bit floats.
    Array {
        /// The array.
        id: ArrayId,
        /// Whether the kernel may read it, if only after writing it.
        reads: bool,
        /// Whether the kernel writes it. If so, it writes every cell.
        writes: bool,
    },
    /// A number as this type; an error if it does not fit. A 16-bit float goes to an `unsigned short`.
    Number(Expr, ScalarType),
}

/// The index of `kernel` in `kernels`, to which it is added if it is new.
pub(crate) fn intern(kernels: &mut Vec<Kernel>, kernel: Kernel) -> usize {
    kernels.iter().position(|known| known.name == kernel.name).unwrap_or_else(|| {
        kernels.push(kernel);
        kernels.len() - 1
    })
}

/// "1 step" or "2 steps".
pub(crate) fn counted(count: usize, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}
