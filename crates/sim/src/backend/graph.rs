//! Replays a graph, one node at a time, in a random order that its edges allow.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphlaunch_runtime::backend::{BackendError, Failure, Graph, Node, Result, Stream, Task};
use rand::Rng;

use super::Device;
use super::module::Kernel;
use crate::exec::interrupted;
use crate::memory::lock;
use crate::races::{Ancestry, History};

pub struct ShuffledGraph {
    device: Arc<Device>,
    nodes: Vec<Node>,
    order: Order,
}

/// The edges that really order nodes.
struct Order {
    successors: Vec<Vec<usize>>,
    edges_into: Vec<usize>,
    ancestry: Ancestry,
}

fn waits_first(task: &Task) -> bool {
    Kernel::of(&task.work).is_some_and(|kernel| kernel.waits_first)
}

impl Order {
    fn new(nodes: &[Node]) -> Self {
        let binding = |node: &Node| -> Vec<usize> {
            node.after
                .iter()
                .filter(|edge| !edge.relaxed || waits_first(&node.task))
                .map(|edge| edge.from)
                .collect()
        };
        let predecessors: Vec<_> = nodes.iter().map(binding).collect();
        let mut successors = vec![Vec::new(); nodes.len()];
        for (node, before) in predecessors.iter().enumerate() {
            before.iter().for_each(|&earlier| successors[earlier].push(node));
        }
        Self {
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
            for edge in &node.after {
                if edge.from >= index {
                    return refusal("an edge must come from an earlier node");
                }
                if edge.relaxed
                    && [node, &nodes[edge.from]].iter().any(|end| Kernel::of(&end.task.work).is_none())
                {
                    return refusal("a relaxed edge must join two kernels");
                }
            }
        }
        Ok(Self { device, nodes: nodes.to_vec(), order: Order::new(nodes) })
    }
}

impl Graph for ShuffledGraph {
    fn patch(&mut self, node: usize, task: &Task) -> Result<()> {
        let is_alike =
            |old: &&mut Node| std::mem::discriminant(&old.task.work) == std::mem::discriminant(&task.work);
        let Some(old) = self.nodes.get_mut(node).filter(is_alike) else {
            return Err(BackendError::new(
                Failure::Driver,
                format!("the graph has no node {node} of this kind"),
            )
            .in_task(task));
        };
        let old = std::mem::replace(&mut old.task, task.clone());
        if waits_first(&old) != waits_first(task) {
            self.order = Order::new(&self.nodes);
        }
        Ok(())
    }

    unsafe fn replay(&mut self, _stream: &dyn Stream) -> Result<()> {
        let (device, order) = (&self.device, &self.order);
        let interrupts = device.host.interrupts.load(Relaxed);
        let mut history = (!order.ancestry.is_line()).then(|| History::new(&order.ancestry));
        let mut waiting_for = order.edges_into.clone();
        let mut ready: Vec<usize> = (0..self.nodes.len()).filter(|&node| waiting_for[node] == 0).collect();
        while !ready.is_empty() {
            let node = ready.swap_remove(lock(&device.random).random_range(0..ready.len()));
            let task = &self.nodes[node].task;
            if device.host.interrupts.load(Relaxed) != interrupts {
                return Err(interrupted("the graph").in_task(task));
            }
            let footprint =
                device.run(task, history.as_ref().map(|history| history.rivals_of(node)), interrupts)?;
            if let Some(history) = &mut history {
                history.add(node, &task.label, footprint);
            }
            for &next in &order.successors[node] {
                waiting_for[next] -= 1;
                if waiting_for[next] == 0 {
                    ready.push(next);
                }
            }
        }
        Ok(())
    }
}
