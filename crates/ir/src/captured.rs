//! Captured work: what someone else's code queued, as plain data.
//!
//! A back end reads a capture into a [`Graph`]. Checking, drawing and saving all work on that. With its
//! addresses tied to buffers it is a [`Subgraph`], whose nodes are steps like any other.

use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::PrimaryMap;

use crate::{
    Address, Attributes, Callee, Dag, Edge, Grid, Location, NodeId, Op, PitchedCopy, PitchedFill, Program,
    Setting, Slice, Step, Subgraph,
};

/// The nodes of a capture, with the addresses that they had in the process.
pub type Graph = Dag<Work>;

/// The kinds of node.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// Runs a kernel.
    Launch(Launch),
    /// Copies memory.
    Copy {
        /// What it copies.
        copy: PitchedCopy<u64>,
        /// Whether one side is ordinary host memory, which may be gone by the time of a replay.
        is_pageable: bool,
    },
    /// Fills memory.
    Fill(PitchedFill<u64>),
    /// Only orders other nodes.
    Join,
    /// Makes these addresses memory.
    Allocate(Range<u64>),
    /// Frees the allocation at this address.
    Free(u64),
    /// Runs a graph of its own.
    Child(Graph),
    /// Work that only its own process can run, with the handles and numbers that identify it.
    Opaque(Opaque, Vec<u64>),
}

/// The kinds of node that cannot be built again from data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Opaque {
    ArrayCopy { is_pageable: bool },
    Callback,
    Wait,
    Record,
    Semaphore,
    MemoryOperations,
    Conditional,
    Unrecognised,
}

impl Opaque {
    /// The kind in a few words, with an article.
    pub fn description(self) -> &'static str {
        match self {
            Self::ArrayCopy { .. } => "a copy to or from a CUDA array",
            Self::Callback => "a host callback",
            Self::Wait => "a wait for an event from outside",
            Self::Record => "a mark of an event for outside",
            Self::Semaphore => "an external semaphore",
            Self::MemoryOperations => "a stream memory operation",
            Self::Conditional => "a conditional node",
            Self::Unrecognised => "a kind of node that is newer than this program",
        }
    }
}

impl Work {
    /// Whether it copies to or from ordinary host memory.
    pub fn uses_pageable_memory(&self) -> bool {
        matches!(
            self,
            Self::Copy { is_pageable: true, .. } | Self::Opaque(Opaque::ArrayCopy { is_pageable: true }, _)
        )
    }

    /// The kind of node in a word or two.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Launch(_) => "launch",
            Self::Copy { .. } | Self::Opaque(Opaque::ArrayCopy { .. }, _) => "copy",
            Self::Fill(_) => "fill",
            Self::Join => "empty node",
            Self::Allocate(_) => "allocate",
            Self::Free(_) => "free",
            Self::Child(_) => "child graph",
            Self::Opaque(Opaque::Callback, _) => "callback",
            Self::Opaque(Opaque::Wait, _) => "wait",
            Self::Opaque(Opaque::Record, _) => "record",
            Self::Opaque(Opaque::Conditional, _) => "conditional node",
            Self::Opaque(Opaque::Semaphore | Opaque::MemoryOperations | Opaque::Unrecognised, _) => {
                "other node"
            }
        }
    }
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
    /// Its attributes, the driver's defaults included.
    pub attributes: Attributes,
}

/// A kernel that someone else loaded. Its handles last only as long as its module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    /// Its mangled name.
    pub symbol: String,
    /// Each parameter's bytes within [`Launch::arguments`].
    pub params: Vec<Range<usize>>,
    /// The registers of a thread.
    pub registers: u32,
    /// The bytes of static shared memory.
    pub static_shared: u32,
    /// The most threads that a block may have.
    pub max_threads: u32,
    /// The value of each setting that the device knows.
    pub settings: Vec<(Setting, i32)>,
    /// Its `CUmodule`.
    pub module: usize,
    /// Its `CUfunction`.
    pub function: usize,
    /// Its `CUkernel` if it belongs to a `CUlibrary`, else 0.
    pub in_library: usize,
}

/// What memory is mapped in multiples of.
pub const PAGE: u64 = 2 << 20;
/// The addresses that share their upper 32 bits.
pub const WINDOW: u64 = 1 << 32;

/// What the driver knows of an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Located {
    /// It is in this allocation of this GPU's.
    Device(Range<u64>),
    /// It is pinned host memory.
    Pinned,
    /// It is managed memory.
    Managed,
    /// It is on another GPU.
    OtherDevice,
}

impl Subgraph {
    /// The nodes that its steps come to, where `start_of` gives each slice's address. There are none if a step
    /// launches a kernel that is not borrowed, or depends on a number that changes.
    pub fn to_graph(&self, program: &Program, start_of: impl Fn(&Slice) -> u64) -> Option<Graph> {
        let locate = |location: &Location| start_of(&location.slice) + location.skip;
        let address = |address: &Address| match address {
            Address::In(location) => locate(location),
            Address::Fixed(address) => *address,
        };
        let launch = |launch: &crate::Launch| {
            let (Callee::Borrowed(kernel), Grid::Fixed(grid), []) =
                (launch.callee, &launch.grid, &launch.scalars[..])
            else {
                return None;
            };
            let (mut arguments, mut attributes) = (launch.bytes.clone(), launch.attributes.clone());
            for pointer in &launch.pointers {
                arguments[pointer.offset..][..8].copy_from_slice(&locate(&pointer.to).to_le_bytes());
            }
            launch.window.iter().for_each(|window| attributes.set_window_start(locate(window)));
            let (kernel, block, shared) = (program[kernel].kernel.clone(), launch.block, launch.shared);
            Some(Launch { kernel, grid: *grid, block, shared, arguments, attributes })
        };
        let work = |step: &Step| match &step.op {
            Op::Launch(own) => launch(own).map(Work::Launch).ok_or(()),
            Op::PitchedCopy(copy) => {
                Ok(Work::Copy { copy: copy.try_map(|side| Ok(address(side)))?, is_pageable: false })
            }
            Op::PitchedFill(fill) => Ok(Work::Fill(fill.at(address(&fill.to)))),
            Op::Join => Ok(Work::Join),
            _ => Err(()),
        };
        self.steps.try_map(work).ok()
    }
}

impl Graph {
    /// The work of every node, each child graph followed by its own.
    pub fn all_work(&self) -> Vec<&Work> {
        let mut found = Vec::with_capacity(self.nodes.len());
        for work in self.work() {
            found.push(work);
            if let Work::Child(child) = work {
                found.extend(child.all_work());
            }
        }
        found
    }

    /// Every launch, those of child graphs included.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.all_work()
            .into_iter()
            .filter_map(|work| if let Work::Launch(launch) = work { Some(launch) } else { None })
    }

    /// The same work in the same order, with each child graph written out.
    #[must_use]
    pub fn flattened(&self) -> Self {
        let mut flat = self.without_children();
        // A join after the last child graph orders nothing, and the driver launches a plain chain fastest.
        while flat.nodes.len() > 1 && flat.nodes.last().is_some_and(|(_, node)| node.work == Work::Join) {
            flat.nodes = flat.nodes.values().take(flat.nodes.len() - 1).cloned().collect();
        }
        flat
    }

    /// Replaces each child graph by its nodes, and a join that stands for the child in later edges.
    fn without_children(&self) -> Self {
        let (mut flat, mut places) = (Self::default(), PrimaryMap::<NodeId, NodeId>::new());
        for node in self.nodes.values() {
            let mut after: Vec<Edge> =
                node.after.iter().map(|edge| Edge { from: places[edge.from], ..*edge }).collect();
            let Work::Child(child) = &node.work else {
                places.push(flat.add(node.work.clone(), after));
                continue;
            };
            let (child, first) = (child.without_children(), flat.nodes.next_key());
            for inner in child.nodes.values() {
                let own = inner.after.iter().map(|edge| Edge { from: edge.from.offset_by(first), ..*edge });
                flat.add(
                    inner.work.clone(),
                    if inner.after.is_empty() { after.clone() } else { own.collect() },
                );
            }
            if !child.nodes.is_empty() {
                after = child.ends().map(|end| Edge::plain(end.offset_by(first))).collect();
            }
            places.push(flat.add(Work::Join, after));
        }
        flat
    }
}

#[cfg(test)]
mod tests {
    use cranelift_entity::EntityRef;

    use super::*;

    #[test]
    fn a_child_graph_is_written_out_between_its_neighbours() {
        let mut fork = Graph::default();
        fork.add(Work::Free(1), []);
        fork.add(Work::Free(2), []);
        let mut outer = Graph::default();
        let mut last = outer.add(Work::Free(0), []);
        for work in [Work::Child(fork.clone()), Work::Free(3), Work::Child(fork)] {
            last = outer.add(work, [Edge::plain(last)]);
        }
        let flat = outer.flattened();
        let edges = flat.nodes.values().map(|node| node.after.iter().map(|edge| edge.from.index()).collect());
        assert_eq!(edges.collect::<Vec<Vec<_>>>(), [&[][..], &[0], &[0], &[1, 2], &[3], &[4], &[4]]);
        assert_eq!(flat.work().filter(|work| **work == Work::Join).count(), 1);
        assert_eq!(outer.all_work().len(), 8);
    }
}
