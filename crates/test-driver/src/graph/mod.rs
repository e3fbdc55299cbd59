//! Graphs, and adding nodes to them.
//!
//! Edges are given only when a node is added, so a graph's list of nodes is in an order that respects them.

pub mod executable;
mod queries;
mod update;

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_uint;
use std::rc::{Rc, Weak};

use graphlaunch_sys::driver::*;

use crate::interface::{ContextId, GraphId, In, NodeId, Out};
use crate::memory::{Allocation, Kind};
use crate::work::Work;
use crate::{Driver, Result, require};

/// The first version with SWITCH nodes, and IF nodes that have a second body.
const SEVERAL_BODIES: u32 = 12_080;

/// The bytes of a `CUgraphEdgeData`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Edge([u8; 8]);

impl Edge {
    pub const PLAIN: Self = Self([0; 8]);
    pub const PROGRAMMATIC: Self = Self::programmatic(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
    const LAUNCH_ORDER: Self = Self::programmatic(CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER);

    const fn programmatic(port: u32) -> Self {
        Self([port as u8, 0, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8, 0, 0, 0, 0, 0])
    }

    pub fn is_plain(self) -> bool {
        self == Self::PLAIN
    }

    fn of(data: &CUgraphEdgeData) -> Self {
        let [a, b, c, d, e] = data.reserved;
        Self([data.from_port, data.to_port, data.type_, a, b, c, d, e])
    }

    fn data(self) -> CUgraphEdgeData {
        let [from_port, to_port, type_, reserved @ ..] = self.0;
        CUgraphEdgeData { from_port, to_port, type_, reserved }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Caller,
    /// A child node.
    Child,
    /// A conditional node in this graph.
    Conditional(GraphId),
}

pub struct Graph {
    owner: Owner,
    nodes: Vec<NodeId>,
    conditions: Vec<Rc<Condition>>,
    /// Alive while an executable that was made from it is.
    instance: Weak<()>,
}

impl Graph {
    pub fn new(owner: Owner) -> Self {
        Self { owner, nodes: Vec::new(), conditions: Vec::new(), instance: Weak::new() }
    }
}

pub struct Node {
    graph: GraphId,
    pub work: Rc<Work>,
    pub after: Vec<(NodeId, Edge)>,
    /// The list of pointers that a query of a kernel node's arguments last gave out.
    argument_list: Vec<usize>,
}

/// The value that a conditional node tests. It is a word of device memory, so races on it are found.
pub struct Condition {
    word: Rc<Allocation>,
    /// What each launch sets it to. Without one it starts as rubbish.
    pub default: Option<u32>,
    is_used: Cell<bool>,
}

impl Condition {
    pub fn handle(&self) -> CUgraphConditionalHandle {
        self.word.addresses.start
    }
}

impl Driver {
    /// The caller's list of dependencies, which must be distinct nodes of `graph`.
    ///
    /// # Safety
    /// `count` must be the length that came with the lists.
    pub unsafe fn dependencies(
        &self,
        graph: GraphId,
        nodes: &In<NodeId>,
        edges: &In<CUgraphEdgeData>,
        count: usize,
    ) -> Result<Vec<(NodeId, Edge)>> {
        self.graphs.get(graph)?;
        // SAFETY: the caller vouches for the count.
        let (nodes, edges) = unsafe { (nodes.list(count), edges.list(count)) };
        require(nodes.len() == count, CUDA_ERROR_INVALID_VALUE)?;
        let dependency = |(index, node): (usize, &NodeId)| {
            let is_valid = self.nodes.get(*node)?.graph == graph && !nodes[..index].contains(node);
            require(is_valid, CUDA_ERROR_INVALID_VALUE)
                .map(|()| (*node, edges.get(index).map_or(Edge::PLAIN, Edge::of)))
        };
        nodes.iter().enumerate().map(dependency).collect()
    }

    pub fn add_node(&mut self, graph: GraphId, work: Work, after: Vec<(NodeId, Edge)>) -> Result<NodeId> {
        for (from, edge) in after.iter().filter(|(_, edge)| !edge.is_plain()) {
            let joins_kernels =
                matches!((&*self.nodes[*from].work, &work), (Work::Launch(_), Work::Launch(_)));
            let is_known = [Edge::PROGRAMMATIC, Edge::LAUNCH_ORDER].contains(edge);
            require(joins_kernels && is_known, CUDA_ERROR_INVALID_VALUE)?;
        }
        require(self.graphs[graph].owner != Owner::Child || !work.is_unique(), CUDA_ERROR_NOT_SUPPORTED)?;
        let node = self.nodes.add(Node { graph, work: Rc::new(work), after, argument_list: Vec::new() });
        self.graphs[graph].nodes.push(node);
        Ok(node)
    }

    pub fn destroy_graph(&mut self, graph: GraphId) {
        for node in self.graphs.remove(graph).map(|graph| graph.nodes).unwrap_or_default() {
            let node = self.nodes.remove(node).expect("a graph's nodes are live");
            node.work.inner_graphs().iter().for_each(|inner| self.destroy_graph(*inner));
        }
    }

    fn has_unique_nodes(&self, graph: GraphId) -> bool {
        self.graphs[graph].nodes.iter().any(|node| self.nodes[*node].work.is_unique())
    }

    fn is_being_captured(&self, graph: GraphId) -> bool {
        self.captures.0.values().any(|capture| capture.graph == graph)
    }

    fn clone_graph(&mut self, original: GraphId, owner: Owner) -> Result<GraphId> {
        let nodes = self.graphs.get(original)?.nodes.clone();
        require(!self.has_unique_nodes(original), CUDA_ERROR_NOT_SUPPORTED)?;
        let (clone, mut clones) = (self.graphs.add(Graph::new(owner)), HashMap::new());
        for node in nodes {
            let after = self.nodes[node].after.iter().map(|(from, edge)| (clones[from], *edge)).collect();
            let work = match *self.nodes[node].work {
                Work::Child(child) => Work::Child(self.clone_graph(child, Owner::Child)?),
                ref work => work.clone(),
            };
            clones.insert(node, self.add_node(clone, work, after)?);
        }
        Ok(clone)
    }

    /// The work of a node that owns no graph and no memory.
    fn simple_work(&mut self, params: &CUgraphNodeParams) -> Result<Work> {
        require(params.reserved0 == [0; 3] && params.reserved2 == 0, CUDA_ERROR_INVALID_VALUE)?;
        let of = &params.__bindgen_anon_1;
        // SAFETY: the type says which member is set, any bits are valid for each, and the caller of the entry point
        // vouches for a launch's pointers.
        let (work, used) = unsafe {
            match params.type_ {
                CU_GRAPH_NODE_TYPE_KERNEL => {
                    // The two versions of the struct differ only in name.
                    let kernel =
                        std::mem::transmute::<CUDA_KERNEL_NODE_PARAMS_v3, CUDA_KERNEL_NODE_PARAMS>(of.kernel);
                    (Work::Launch(self.launch_of_node(&kernel)?), size_of_val(&kernel))
                }
                CU_GRAPH_NODE_TYPE_MEMCPY => {
                    require(of.memcpy.flags == 0 && of.memcpy.reserved == 0, CUDA_ERROR_INVALID_VALUE)?;
                    self.check_node_context(of.memcpy.copyCtx.into())?;
                    (self.copy_work(of.memcpy.copyParams)?, size_of_val(&of.memcpy))
                }
                CU_GRAPH_NODE_TYPE_MEMSET => {
                    self.check_node_context(of.memset.ctx.into())?;
                    // The first version of the struct is the start of the second.
                    (self.fill_work(std::mem::transmute_copy(&of.memset))?, size_of_val(&of.memset))
                }
                CU_GRAPH_NODE_TYPE_HOST => (
                    Work::Host(of.host.fn_.ok_or(CUDA_ERROR_INVALID_VALUE)?, of.host.userData),
                    size_of_val(&of.host),
                ),
                CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                    (Work::Wait(self.events.get(of.eventWait.event.into())?.clone()), 8)
                }
                CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                    (Work::Record(self.events.get(of.eventRecord.event.into())?.clone()), 8)
                }
                CU_GRAPH_NODE_TYPE_EMPTY => (Work::Empty, 0),
                _ => return Err(CUDA_ERROR_INVALID_VALUE),
            }
        };
        // SAFETY: the caller has initialised the whole union, as the header demands.
        let unused = unsafe { &of.reserved1[used / 8..] };
        require(unused.iter().all(|word| *word == 0), CUDA_ERROR_INVALID_VALUE).map(|()| work)
    }

    fn check_node_context(&self, context: ContextId) -> Result {
        if context == ContextId::NULL {
            self.context().map(drop)
        } else {
            self.contexts.get(context).map(drop)
        }
    }

    /// The work of a conditional node in `graph`. Tells the caller its bodies.
    fn conditional_work(
        &mut self,
        graph: GraphId,
        params: &mut CUDA_CONDITIONAL_NODE_PARAMS,
    ) -> Result<Work> {
        let is_valid = match (params.type_, params.size) {
            (CU_GRAPH_COND_TYPE_IF | CU_GRAPH_COND_TYPE_WHILE, 1) => true,
            (CU_GRAPH_COND_TYPE_IF, 2) | (CU_GRAPH_COND_TYPE_SWITCH, 1..) => self.version >= SEVERAL_BODIES,
            _ => false,
        };
        require(is_valid && self.contexts.get(params.ctx.into()).is_ok(), CUDA_ERROR_INVALID_VALUE)?;
        let outwards = std::iter::successors(self.graphs.get(graph).ok(), |graph| match graph.owner {
            Owner::Conditional(outer) => self.graphs.get(outer).ok(),
            Owner::Caller | Owner::Child => None,
        });
        let condition =
            outwards.flat_map(|graph| &graph.conditions).find(|own| own.handle() == params.handle);
        let condition =
            condition.filter(|own| !own.is_used.replace(true)).ok_or(CUDA_ERROR_INVALID_VALUE)?.clone();
        let bodies: Rc<[GraphId]> =
            (0..params.size).map(|_| self.graphs.add(Graph::new(Owner::Conditional(graph)))).collect();
        params.phGraph_out = bodies.as_ptr().cast_mut().cast();
        Ok(Work::Conditional { condition, kind: params.type_, bodies })
    }
}

entry_points!(
    fn cuGraphCreate(driver: &mut Driver, graph: Out<GraphId>, flags: c_uint) -> Result {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE)?;
        graph.set(driver.graphs.add(Graph::new(Owner::Caller)))
    }

    fn cuGraphDestroy(driver: &mut Driver, graph: GraphId) -> Result {
        require(driver.graphs.get(graph)?.owner == Owner::Caller, CUDA_ERROR_INVALID_VALUE)?;
        require(!driver.is_being_captured(graph), CUDA_ERROR_ILLEGAL_STATE)?;
        driver.destroy_graph(graph);
        Ok(())
    }

    fn cuGraphClone(driver: &mut Driver, clone: Out<GraphId>, original: GraphId) -> Result {
        clone.set(driver.clone_graph(original, Owner::Caller)?)
    }

    fn cuGraphConditionalHandleCreate(
        driver: &mut Driver,
        handle: Out<CUgraphConditionalHandle>,
        graph: GraphId,
        context: ContextId,
        default: c_uint,
        flags: c_uint,
    ) -> Result {
        driver.contexts.get(context)?;
        require(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT, CUDA_ERROR_INVALID_VALUE)?;
        let (word, default) = (driver.own_allocation(4)?, (flags != 0).then_some(default));
        let condition = Rc::new(Condition { word, default, is_used: Cell::new(false) });
        driver.graphs.get_mut(graph)?.conditions.push(condition.clone());
        handle.set(condition.handle())
    }

    fn cuGraphAddNode_v2(
        driver: &mut Driver,
        node: Out<NodeId>,
        graph: GraphId,
        nodes: In<NodeId>,
        edges: In<CUgraphEdgeData>,
        count: usize,
        params: Out<CUgraphNodeParams>,
    ) -> Result {
        // SAFETY: the count came with the lists.
        let (after, mut given) =
            (unsafe { driver.dependencies(graph, &nodes, &edges, count) }?, params.get()?);
        let of = &mut given.__bindgen_anon_1;
        // SAFETY: the type says which member is set, and any bits are valid for each.
        let work = unsafe {
            match given.type_ {
                CU_GRAPH_NODE_TYPE_GRAPH => {
                    require(
                        of.graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE,
                        CUDA_ERROR_NOT_SUPPORTED,
                    )?;
                    Work::Child(driver.clone_graph(of.graph.graph.into(), Owner::Child)?)
                }
                CU_GRAPH_NODE_TYPE_CONDITIONAL => driver.conditional_work(graph, &mut of.conditional)?,
                CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                    let allocation = driver.new_allocation(of.alloc.bytesize, Kind::Device)?;
                    of.alloc.dptr = allocation.addresses.start;
                    Work::Allocate(allocation)
                }
                CU_GRAPH_NODE_TYPE_MEM_FREE => Work::Free(of.free.dptr),
                _ => driver.simple_work(&given)?,
            }
        };
        node.set(driver.add_node(graph, work, after)?).and(params.set(given))
    }

    fn cuGraphKernelNodeSetAttribute(
        driver: &mut Driver,
        node: NodeId,
        id: CUkernelNodeAttrID,
        value: In<CUkernelNodeAttrValue>,
    ) -> Result {
        let mut launch = driver.launch_in(node)?.clone();
        launch.set_attribute(id, &value.get()?, driver.version)?;
        launch.check()?;
        driver.nodes[node].work = Rc::new(Work::Launch(launch));
        Ok(())
    }
);
