//! Some passes of a stage as one graph.

use cranelift_entity::PrimaryMap;

use crate::{BodyId, BufferId, Edge, NodeId, Renaming, Step};

/// Some passes of a stage as nodes and edges: one CUDA graph.
#[derive(Clone, Debug)]
pub struct Region {
    /// In an order that respects the edges. The stage's index is that of the first pass.
    pub nodes: PrimaryMap<NodeId, Node>,
    /// What the passes' swaps amount to.
    pub renaming: Renaming,
}

/// A step in a region.
#[derive(Clone, Debug)]
pub struct Node {
    /// The step.
    pub step: Step,
    /// The edges into it, each with why it is there.
    pub after: Vec<(Edge, Reason)>,
    /// The body of a conditional node that it is in. Edges stay within a body.
    pub parent: Option<BodyId>,
    /// If it is a step of a [`Subgraph`](crate::Subgraph), the node of that subgraph's first step.
    pub subgraph: Option<NodeId>,
}

impl Node {
    /// Whether the node must run the twin of its kernel that waits for its predecessors.
    pub fn waits(&self) -> bool {
        self.after.iter().any(|(edge, reason)| edge.is_relaxed() && *reason != Reason::Given)
    }
}

/// Why one node follows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Both use this buffer.
    Conflict(BufferId, Hazard),
    /// Both print, or run other people's code, whose own state is hidden.
    HiddenState,
    /// The captured work came with this edge.
    Given,
    /// The effects of one are unknown.
    Unknown,
    /// Recorded order: branching is off, or there are enough branches already.
    Order,
}

/// The ways in which two uses of memory conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Hazard {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
}
