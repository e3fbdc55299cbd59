//! Instantiating and launching graphs.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use graphlaunch_sys::driver::*;

use super::{Edge, Owner};
use crate::interface::{ExecutableId, GraphId, NodeId, Out, StreamId};
use crate::queue::{Job, Ticket};
use crate::run::Order;
use crate::stream::Mark;
use crate::work::Work;
use crate::{Driver, Result, require};

/// The nodes and edges of a graph, without what the nodes do.
pub type Shape = Vec<Slot>;

#[derive(PartialEq)]
pub struct Slot {
    /// Its index in [`Program::works`].
    pub work: usize,
    /// The edges into it, from earlier slots of the same shape.
    pub after: Vec<(usize, Edge)>,
    /// Its child graph, or its bodies.
    pub inner: Vec<Shape>,
}

/// What one launch of an executable does. A queued launch has a clone, so later changes do not reach it.
#[derive(Clone)]
pub struct Program {
    pub shape: Rc<Shape>,
    pub works: Rc<Vec<Rc<Work>>>,
    /// Worked out at the first launch, and again after a change that could alter it.
    pub order: Rc<OnceCell<Order>>,
}

pub struct Executable {
    pub(super) program: Program,
    /// The index of the work of each node of the graph that it was made from.
    pub(super) sources: HashMap<NodeId, usize>,
    frees_on_launch: bool,
    /// An executable never overlaps itself.
    last_launch: Option<Ticket>,
    _instance: Rc<()>,
}

impl Driver {
    /// What `graph` would do, and the node behind each piece of work.
    pub(super) fn program(&self, graph: GraphId) -> Result<(Program, Vec<NodeId>)> {
        let mut nodes = Vec::new();
        let shape = Rc::new(self.shape(graph, false, &mut nodes)?);
        let works = Rc::new(nodes.iter().map(|node| self.nodes[*node].work.clone()).collect());
        Ok((Program { shape, works, order: Rc::default() }, nodes))
    }

    fn shape(&self, handle: GraphId, is_in_body: bool, nodes: &mut Vec<NodeId>) -> Result<Shape> {
        let graph = self.graphs.get(handle)?;
        require(!self.is_being_captured(handle), CUDA_ERROR_INVALID_VALUE)?;
        require(graph.conditions.iter().all(|condition| condition.is_used.get()), CUDA_ERROR_INVALID_VALUE)?;
        let slot = |handle: &NodeId| {
            let (node, work) = (&self.nodes[*handle], nodes.len());
            require(!is_in_body || node.work.may_be_in_conditional_body(), CUDA_ERROR_INVALID_VALUE)?;
            nodes.push(*handle);
            // Handles grow, so a graph's list of them is sorted.
            let position = |from| graph.nodes.binary_search(from).expect("an edge stays in its graph");
            let after = node.after.iter().map(|(from, edge)| (position(from), *edge)).collect();
            let is_body = is_in_body || matches!(*node.work, Work::Conditional { .. });
            let inner = node.work.inner_graphs().iter().map(|inner| self.shape(*inner, is_body, nodes));
            Ok(Slot { work, after, inner: inner.collect::<Result<_>>()? })
        };
        graph.nodes.iter().map(slot).collect()
    }
}

entry_points!(
    fn cuGraphInstantiateWithFlags(
        driver: &mut Driver,
        executable: Out<ExecutableId>,
        graph: GraphId,
        flags: u64,
    ) -> Result {
        driver.context()?;
        let frees_on_launch = u64::from(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        let known = frees_on_launch | u64::from(CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
        let ((program, nodes), source) = (driver.program(graph)?, &driver.graphs[graph]);
        require(
            flags & !known == 0 && !matches!(source.owner, Owner::Conditional(_)),
            CUDA_ERROR_INVALID_VALUE,
        )?;
        require(
            source.instance.strong_count() == 0 || !driver.has_unique_nodes(graph),
            CUDA_ERROR_NOT_SUPPORTED,
        )?;
        let instance = source.instance.upgrade().unwrap_or_default();
        driver.graphs[graph].instance = Rc::downgrade(&instance);
        executable.set(driver.executables.add(Executable {
            program,
            sources: nodes.into_iter().zip(0..).collect(),
            frees_on_launch: flags & frees_on_launch != 0,
            last_launch: None,
            _instance: instance,
        }))
    }

    fn cuGraphExecDestroy(driver: &mut Driver, executable: ExecutableId) -> Result {
        driver.executables.remove(executable).map(drop)
    }

    fn cuGraphUpload(driver: &mut Driver, executable: ExecutableId, stream: StreamId) -> Result {
        let stream = driver.stream_for_work(stream)?;
        driver.refuse_if_capturing(stream).and(driver.executables.get(executable).map(drop))
    }

    fn cuGraphLaunch(driver: &mut Driver, executable: ExecutableId, stream: StreamId) -> Result {
        let stream = driver.stream_for_work(stream)?;
        driver.refuse_if_capturing(stream)?;
        let Executable { program, frees_on_launch, last_launch, .. } = driver.executables.get(executable)?;
        let (program, live) = (program.clone(), &mut driver.memory.live);
        let (mut after, mut frees, mut recorded) = (Vec::from_iter(*last_launch), Vec::new(), Vec::new());
        for work in program.works.iter() {
            match &**work {
                Work::Wait(event) => after.extend(event.ticket()),
                Work::Record(event) => recorded.push(event.clone()),
                Work::Allocate(allocation) => {
                    let was_live = live.insert(allocation.addresses.start, allocation.clone()).is_some();
                    require(!was_live || *frees_on_launch, CUDA_ERROR_INVALID_VALUE)?;
                }
                Work::Free(address) => frees.push(live.remove(address).ok_or(CUDA_ERROR_INVALID_VALUE)?),
                _ => {}
            }
        }
        let ticket = driver.enqueue(stream, Job::Graph(program), after, frees);
        recorded.iter().for_each(|event| drop(event.mark.replace(Mark::Queued(ticket))));
        driver.executables[executable].last_launch = Some(ticket);
        Ok(())
    }
);
