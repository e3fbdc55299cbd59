//! A recorded graph: its tables of buffers, kernels and blocks of steps.

use std::collections::BTreeMap;
use std::ops::{Index, Range};
use std::sync::Arc;

use cranelift_entity::PrimaryMap;

use crate::{BlockId, BorrowedId, BufferId, Expr, KernelId, Number, ScalarType, Step, Var, captured};

macro_rules! index_by {
    ($($id:ident => $field:ident: $entry:ty),*) => {$(
        impl Index<$id> for Program {
            type Output = $entry;

            fn index(&self, id: $id) -> &$entry {
                &self.$field[id]
            }
        }
    )*};
}

index_by!(BufferId => buffers: Buffer, KernelId => kernels: Kernel, BorrowedId => borrowed: Borrowed, BlockId => blocks: Block);

/// A graph as it was recorded. It behaves as if its steps ran one after the other.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// All memory that the steps name.
    pub buffers: PrimaryMap<BufferId, Buffer>,
    /// The user's kernels.
    pub kernels: PrimaryMap<KernelId, Kernel>,
    /// The kernels of captured work.
    pub borrowed: PrimaryMap<BorrowedId, Borrowed>,
    /// The values that may change between runs.
    pub parameters: Vec<Parameter>,
    /// The bodies of loops and nested graphs. A block uses only earlier ones, so none can recurse.
    pub blocks: PrimaryMap<BlockId, Block>,
    /// What runs.
    pub main: Block,
    /// For each loop that tiling made, by its index, the pass of the user's loop that it has come to.
    pub tiled_passes: Vec<(Var, Expr)>,
    /// How many nested graphs were recorded. Generating formulas writes those out, and adds some of its own.
    pub recorded_calls: Option<usize>,
}

impl Program {
    /// Every step of every block, whether or not it can run.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.blocks.values().chain([&self.main]).flat_map(|block| block.iter())
    }

    /// The steps of `block` with `var` replaced by `with`, in the blocks below it too.
    pub fn substituted(&mut self, block: BlockId, var: Var, with: &Expr) -> Vec<Step> {
        let mut steps = self[block].to_vec();
        for step in &mut steps {
            step.op.substitute(var, with);
            for inner in step.op.blocks_mut() {
                let steps = self.substituted(*inner, var, with);
                *inner = self.blocks.push(steps.into());
            }
        }
        steps
    }

    /// Whether `value` is a real number rather than an integer.
    pub fn is_real(&self, value: &Expr) -> bool {
        match value {
            Expr::Number(number) => matches!(number, Number::Real(_)),
            Expr::Var(var) => self
                .parameters
                .iter()
                .any(|parameter| parameter.var == *var && matches!(parameter.value, Number::Real(_))),
            Expr::Binary(_, pair) => self.is_real(&pair.0) || self.is_real(&pair.1),
            Expr::Sqrt(_) => true,
            Expr::AtMost(..) => false,
        }
    }

    /// Each parameter's initial value.
    pub fn initial_values(&self) -> BTreeMap<Var, Number> {
        self.parameters.iter().map(|parameter| (parameter.var, parameter.value)).collect()
    }
}

/// A list of steps.
pub type Block = Arc<[Step]>;

/// A whole buffer.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// What messages call it.
    pub name: Arc<str>,
    /// The element type.
    pub ty: ScalarType,
    /// The extents, slowest axis first.
    pub shape: Vec<usize>,
    /// What kind of memory holds it.
    pub storage: Storage,
    /// Where it lives; conflicts are judged by address. A temporary has none until it is placed.
    pub address: u64,
}

impl Buffer {
    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size in bytes.
    pub fn bytes(&self) -> usize {
        self.elements() * self.ty.size()
    }

    /// The addresses that it covers.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes() as u64
    }
}

/// The kinds of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// Device memory.
    Device,
    /// Device memory with no value before or after a run.
    Temporary,
    /// Locked host memory.
    Pinned,
    /// A `__device__` variable, which kernels reach by name.
    Variable,
    /// A `__constant__` variable, which only copies and fills may write.
    Constant,
    /// Locked host memory that the compiler asked for, to pass results to the host.
    Staging,
}

impl Storage {
    /// Whether the memory belongs to an executable, and so has no address before it is compiled.
    pub fn is_internal(self) -> bool {
        matches!(self, Self::Temporary | Self::Staging)
    }
}

/// What the compiler needs to know of a kernel.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The source name.
    pub name: Arc<str>,
    /// Whether the kernel has a waiting twin: a copy for programmatic dependent launch, which first waits for
    /// its predecessors. It holds the number of non-coherent loads that the twin makes ordinary, or why there
    /// is no twin.
    pub twin: Result<usize, Arc<str>>,
    /// Whether it writes all of each slice that it may write, as only generated kernels are known to.
    pub writes_whole: bool,
}

/// A kernel that someone else loaded.
#[derive(Clone, Debug)]
pub struct Borrowed {
    /// What messages call it.
    pub name: Arc<str>,
    /// What the driver knows of it.
    pub kernel: Arc<captured::Kernel>,
}

/// A named number that may change between runs.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// How expressions refer to it.
    pub var: Var,
    /// How users refer to it.
    pub name: Arc<str>,
    /// The value until it is set.
    pub value: Number,
}
