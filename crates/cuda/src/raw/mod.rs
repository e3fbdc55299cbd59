//! Other people's graphs as plain data, and the way back: what saving and loading a capture need.

mod build;
mod collector;
mod memory;
mod module;
mod read;

use std::ops::Range;
use std::sync::Arc;

pub use self::build::Replay;
pub use self::collector::Collector;
pub use self::memory::{Located, Mapping, PAGE, WINDOW};
pub use self::module::Cubin;

/// A node and what it waits for. In a list of them, edges lead forwards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// What it does.
    pub work: Work,
    /// The edges into it.
    pub after: Vec<Edge>,
}

/// A dependency on an earlier node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The earlier node's position.
    pub from: usize,
    /// The driver's `from_port`.
    pub port: u8,
    /// The driver's `type`.
    pub kind: u8,
}

impl Edge {
    /// An edge that waits for all of the earlier node.
    pub fn plain(from: usize) -> Self {
        Self { from, port: 0, kind: 0 }
    }
}

/// The kinds of node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Runs a kernel.
    Launch(Launch),
    /// Copies `extent` bytes, rows and layers.
    #[allow(missing_docs)]
    Copy { from: Pitched, to: Pitched, extent: [u64; 3] },
    /// Sets `extent` elements and rows, of `width` bytes each, to the low bytes of `value`.
    #[allow(missing_docs)]
    Fill { to: u64, pitch: u64, value: u32, width: u32, extent: [u64; 2] },
    /// Only orders others.
    Empty,
    /// Makes these addresses memory.
    Allocate(Range<u64>),
    /// Frees the allocation at this address.
    Free(u64),
    /// Something that only its own process can run, in a few words with an article.
    Other(&'static str),
}

/// One side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    /// The first byte.
    pub address: u64,
    /// The bytes from one row to the next.
    pub pitch: u64,
    /// The rows from one layer to the next.
    pub rows: u64,
}

/// One launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The kernel.
    pub kernel: Arc<Kernel>,
    /// Blocks, x first.
    pub grid: [u32; 3],
    /// Threads a block, x first.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    /// The parameters, packed. There may be more bytes than the kernel declares.
    pub arguments: Vec<u8>,
    /// The attributes that are not all zeros, by `CUlaunchAttributeID`.
    pub attributes: Vec<(i32, [u32; 16])>,
}

/// A loaded kernel. Its handles last only as long as its module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    /// Its mangled name.
    pub symbol: String,
    /// Each parameter's bytes.
    pub params: Vec<Range<usize>>,
    /// The attributes that a program can set, by `CUfunction_attribute`.
    pub settings: Vec<(i32, i32)>,
    /// Its `CUmodule`.
    pub module: usize,
    /// Its `CUfunction`.
    pub function: usize,
    /// Its `CUkernel` if it is a library's, else 0.
    pub in_library: usize,
}
