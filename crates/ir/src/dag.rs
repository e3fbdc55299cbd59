//! Nodes with the edges that they came with.

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};

use crate::NodeId;

/// A dependency on an earlier node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The earlier node.
    pub from: NodeId,
    /// How much of it must be done.
    pub kind: EdgeKind,
}

impl Edge {
    /// An edge that waits for all of the earlier node.
    pub fn plain(from: NodeId) -> Self {
        Self { from, kind: EdgeKind::PLAIN }
    }

    /// Whether the later node may start early. It is then ordered only if its kernel waits by itself.
    pub fn is_relaxed(self) -> bool {
        self.kind != EdgeKind::PLAIN
    }
}

/// The driver's edge data. It is not an enum, because captured edges can be of kinds newer than this code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EdgeKind {
    /// The driver's `from_port`: which moment of the earlier node releases the later one.
    pub port: u8,
    /// The driver's `type`.
    pub dependency: u8,
}

impl EdgeKind {
    /// The later node starts when the earlier one has finished.
    pub const PLAIN: Self = Self { port: 0, dependency: 0 };
    /// Programmatic dependent launch: the later kernel is scheduled as the earlier one's blocks finish.
    pub const RELAXED: Self = Self { port: 1, dependency: 1 };
}

/// A node of a [`Dag`].
#[derive(Clone, Debug, PartialEq)]
pub struct DagNode<W> {
    /// What it does.
    pub work: W,
    /// The edges into it.
    pub after: Vec<Edge>,
}

/// A graph of `W`. Each edge comes from an earlier node, so running the nodes in order respects them all.
#[derive(Clone, Debug, PartialEq)]
pub struct Dag<W> {
    /// The nodes.
    pub nodes: PrimaryMap<NodeId, DagNode<W>>,
}

impl<W> Default for Dag<W> {
    fn default() -> Self {
        Self { nodes: PrimaryMap::new() }
    }
}

impl<W> Dag<W> {
    /// Adds a node behind the edges `after`.
    pub fn add(&mut self, work: W, after: impl IntoIterator<Item = Edge>) -> NodeId {
        self.nodes.push(DagNode { work, after: after.into_iter().collect() })
    }

    /// The work of each node, in order.
    pub fn work(&self) -> impl Iterator<Item = &W> {
        self.nodes.values().map(|node| &node.work)
    }

    /// The same edges, with the work that `convert` makes of each node's.
    pub fn try_map<T, E>(&self, mut convert: impl FnMut(&W) -> Result<T, E>) -> Result<Dag<T>, E> {
        let node = |node: &DagNode<W>| Ok(DagNode { work: convert(&node.work)?, after: node.after.clone() });
        Ok(Dag { nodes: self.nodes.values().map(node).collect::<Result<_, E>>()? })
    }

    /// The nodes that later work must follow: those that no other node waits for completely.
    pub fn ends(&self) -> impl Iterator<Item = NodeId> + use<W> {
        let mut awaited = EntitySet::with_capacity(self.nodes.len());
        for edge in self.nodes.values().flat_map(|node| &node.after).filter(|edge| !edge.is_relaxed()) {
            awaited.insert(edge.from);
        }
        self.nodes.keys().filter(move |node| !awaited.contains(*node))
    }

    /// The number of nodes at each depth, where a node's depth is the longest path that leads to it.
    pub fn level_sizes(&self) -> Vec<usize> {
        let (mut depths, mut sizes) = (SecondaryMap::<NodeId, usize>::new(), Vec::new());
        for (id, node) in &self.nodes {
            depths[id] = node.after.iter().map(|edge| depths[edge.from] + 1).max().unwrap_or(0);
            sizes.resize(sizes.len().max(depths[id] + 1), 0);
            sizes[depths[id]] += 1;
        }
        sizes
    }
}

impl NodeId {
    /// This node's position once its graph has been copied to start at `first`.
    #[must_use]
    pub fn offset_by(self, first: Self) -> Self {
        Self::new(first.index() + self.index())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_behind_only_a_relaxed_edge_is_still_an_end() {
        let mut dag = Dag::default();
        let first = dag.add((), []);
        let second = dag.add((), [Edge::plain(first)]);
        let third = dag.add((), [Edge { from: second, kind: EdgeKind::RELAXED }]);
        let beside = dag.add((), [Edge::plain(first)]);
        assert_eq!(dag.ends().collect::<Vec<_>>(), [second, third, beside]);
        assert_eq!(dag.level_sizes(), [1, 2, 1]);
    }
}
