//! A framework's graph with the copies of its inputs and results inside, so that a replay is one launch.

use std::sync::Arc;

use graphlaunch_runtime::backend::{Edge, Graph as _, Node, NodeId, Result, Task, Work};

use super::moves::{MOST_MOVES, Move};
use super::replay::Primary;
use crate::adopted::AdoptedGraph;
use crate::graph::Graph;

/// A graph between two lists of moves, which may change from launch to launch.
pub struct Framed {
    gpu: Primary,
    graph: Graph,
    before: Option<Side>,
    after: Option<Side>,
}

/// A node of moves, and those that it has now.
struct Side {
    node: NodeId,
    moves: Vec<Move>,
}

impl Framed {
    /// Copies `graph`. A side that gets no node takes a launch of its own whenever it has moves.
    ///
    /// # Safety
    /// The graph must be alive.
    pub unsafe fn new(gpu: &Primary, graph: usize, has_before: bool, has_after: bool) -> Result<Self> {
        // SAFETY: the caller vouches for the graph.
        let adopted = unsafe { AdoptedGraph::new(gpu.context.clone(), graph as _) }?;
        let mut nodes = Vec::new();
        let mut push = |task: Task| {
            let id = NodeId::from_u32(nodes.len() as u32);
            let previous = id.as_u32().checked_sub(1).map(NodeId::from_u32);
            nodes.push(Node::new(task, previous.map(Edge::plain)));
            Side { node: id, moves: Vec::new() }
        };
        let before = has_before.then(|| push(gpu.mover.task(&[])));
        push(Task::new(Work::Adopted(Arc::new(adopted)), "a replay"));
        let after = has_after.then(|| push(gpu.mover.task(&[])));
        let graph = Graph::instantiate(gpu.context.clone(), gpu.chooser.clone(), &nodes)?;
        Ok(Self { gpu: gpu.clone(), graph, before, after })
    }

    /// Queues `before`, the graph's work and `after`.
    ///
    /// # Safety
    /// The stream must be alive, and so must all that the work and the moves use until they have run.
    pub unsafe fn launch(&mut self, before: &[Move], after: &[Move], stream: usize) -> Result<()> {
        let Self { gpu, graph, .. } = self;
        let mut fit = |side: &mut Option<Side>, moves: &[Move]| -> Result<usize> {
            let Some(side) = side else { return Ok(0) };
            let held = &moves[..moves.len().min(MOST_MOVES)];
            if side.moves != held {
                graph.patch(side.node, &gpu.mover.task(held))?;
                held.clone_into(&mut side.moves);
            }
            Ok(held.len())
        };
        let (before, after) =
            (&before[fit(&mut self.before, before)?..], &after[fit(&mut self.after, after)?..]);
        // SAFETY: the caller's promise is passed on.
        unsafe {
            gpu.queue_moves(before, stream)?;
            graph.replay(&gpu.stream(stream))?;
            gpu.queue_moves(after, stream)
        }
    }
}
