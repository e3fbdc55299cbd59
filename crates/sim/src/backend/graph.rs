//! Replays a graph, one node at a time, in a random order that its edges allow.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphlaunch_runtime::backend::{
    BackendError, BodyId, Choice, EntityRef, Failure, Graph, Node, NodeId, Result, Stream, Task, Work,
};
use rand::Rng;

use super::Device;
use super::module::Kernel;
use crate::exec::interrupted;
use crate::memory::{AccessLog, lock};
use crate::races::{Ancestry, ConcurrentNodes, History};

pub struct ShuffledGraph {
    device: Arc<Device>,
    nodes: Vec<Node>,
    /// The top level, and each body of a conditional node.
    bodies: HashMap<Option<BodyId>, Body>,
}

/// Some nodes, and the edges that really order them. Edges name positions in `members`.
struct Body {
    members: Vec<usize>,
    successors: Vec<Vec<usize>>,
    edges_into: Vec<usize>,
    ancestry: Ancestry,
}

fn waits_first(task: &Task) -> bool {
    Kernel::of(&task.work).is_some_and(|kernel| kernel.waits_first)
}

fn bodies(nodes: &[Node]) -> HashMap<Option<BodyId>, Body> {
    let mut members: HashMap<_, Vec<usize>> = HashMap::new();
    nodes
        .iter()
        .enumerate()
        .for_each(|(position, node)| members.entry(node.parent).or_default().push(position));
    members.into_iter().map(|(parent, members)| (parent, Body::new(nodes, members))).collect()
}

impl Body {
    fn new(nodes: &[Node], members: Vec<usize>) -> Self {
        let binding = |member: &usize| -> Vec<usize> {
            let node = &nodes[*member];
            let edges = node.after.iter().filter(|edge| !edge.is_relaxed() || waits_first(&node.task));
            edges.filter_map(|edge| members.binary_search(&edge.from.index()).ok()).collect()
        };
        let predecessors: Vec<_> = members.iter().map(binding).collect();
        let mut successors = vec![Vec::new(); members.len()];
        for (node, before) in predecessors.iter().enumerate() {
            before.iter().for_each(|&earlier| successors[earlier].push(node));
        }
        Self {
            members,
            successors,
            edges_into: predecessors.iter().map(Vec::len).collect(),
            ancestry: Ancestry::new(&predecessors),
        }
    }
}

impl ShuffledGraph {
    pub fn new(device: Arc<Device>, nodes: &[Node]) -> Result<Self> {
        for (index, node) in nodes.iter().enumerate() {
            let refusal = |cause: &str| Err(BackendError::new(Failure::Driver, cause).in_task(&node.task));
            match node.task.work {
                Work::Capture(_) | Work::Adopted(_) => return Err(super::no_captures().in_task(&node.task)),
                Work::Callback(_) | Work::Record(_) | Work::Wait(_) if node.parent.is_some() => {
                    return refusal("a conditional body cannot hold a callback or an event");
                }
                _ => {}
            }
            for edge in &node.after {
                if edge.from.index() >= index || nodes[edge.from.index()].parent != node.parent {
                    return refusal("an edge must come from an earlier node of the same body");
                }
                if edge.is_relaxed()
                    && [node, &nodes[edge.from.index()]]
                        .iter()
                        .any(|end| Kernel::of(&end.task.work).is_none())
                {
                    return refusal("a relaxed edge must join two kernels");
                }
            }
        }
        Ok(Self { device, nodes: nodes.to_vec(), bodies: bodies(nodes) })
    }

    /// Runs one body. Gives what it touched, if that must be checked for races with the `outer` nodes.
    fn run_body(
        &self,
        parent: Option<BodyId>,
        outer: Option<&ConcurrentNodes<'_>>,
        interrupts: u64,
        touched: &mut AccessLog,
    ) -> Result<()> {
        let (device, Some(body)) = (&self.device, self.bodies.get(&parent)) else { return Ok(()) };
        let mut history = (outer.is_some() || !body.ancestry.is_line()).then(|| History::new(&body.ancestry));
        let mut waiting_for = body.edges_into.clone();
        let mut ready: Vec<usize> = (0..body.members.len()).filter(|&node| waiting_for[node] == 0).collect();
        while !ready.is_empty() {
            let node = ready.swap_remove(lock(&device.random).random_range(0..ready.len()));
            let task = &self.nodes[body.members[node]].task;
            if device.host.interrupts.load(Relaxed) != interrupts {
                return Err(interrupted("the graph").in_task(task));
            }
            let concurrent = history.as_ref().map(|history| history.concurrent_with(node, outer));
            let access_log = match task.work {
                Work::Conditional { .. } => {
                    self.run_conditional(body.members[node], concurrent, interrupts)?
                }
                _ => device.run(task, concurrent, interrupts)?,
            };
            if let Some(history) = &mut history {
                history.add(node, &task.label, access_log, touched);
            }
            for &next in &body.successors[node] {
                waiting_for[next] -= 1;
                if waiting_for[next] == 0 {
                    ready.push(next);
                }
            }
        }
        Ok(())
    }

    fn run_conditional(
        &self,
        node: usize,
        concurrent: Option<ConcurrentNodes<'_>>,
        interrupts: u64,
    ) -> Result<AccessLog> {
        let (task, mut touched) = (&self.nodes[node].task, AccessLog::default());
        let Work::Conditional { choice, flag, tally, bodies } = task.work else { return Ok(touched) };
        while let Some(body) = self
            .device
            .select(choice, flag, tally, bodies, concurrent, &mut touched)
            .map_err(|error| error.in_task(task))?
        {
            self.run_body(
                Some(BodyId { node: NodeId::new(node), case: body }),
                concurrent.as_ref(),
                interrupts,
                &mut touched,
            )?;
            if choice != Choice::While {
                break;
            }
        }
        Ok(touched)
    }
}

impl Graph for ShuffledGraph {
    fn patch(&mut self, node: NodeId, task: &Task) -> Result<()> {
        let is_alike = |old: &&mut Node| discriminant(&old.task.work) == discriminant(&task.work);
        let Some(old) = self.nodes.get_mut(node.index()).filter(is_alike) else {
            return Err(BackendError::new(
                Failure::Driver,
                format!("the graph has no node {} of this kind", node.index()),
            )
            .in_task(task));
        };
        let old = std::mem::replace(&mut old.task, task.clone());
        if waits_first(&old) != waits_first(task) {
            self.bodies = bodies(&self.nodes);
        }
        Ok(())
    }

    fn update(&mut self, nodes: &[Node]) -> Result<()> {
        let is_alike = |(old, new): (&Node, &Node)| {
            (&old.after, old.parent, discriminant(&old.task.work))
                == (&new.after, new.parent, discriminant(&new.task.work))
        };
        if nodes.len() != self.nodes.len() || !self.nodes.iter().zip(nodes).all(is_alike) {
            return Err(BackendError::new(Failure::Driver, "its nodes or its edges have changed"));
        }
        Self::new(self.device.clone(), nodes).map(|updated| *self = updated)
    }

    unsafe fn replay(&mut self, _stream: &dyn Stream) -> Result<()> {
        self.run_body(None, None, self.device.host.interrupts.load(Relaxed), &mut AccessLog::default())
    }
}
