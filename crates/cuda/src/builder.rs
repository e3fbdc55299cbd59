//! The one builder: adds nodes to a `CUgraph`.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::Arc;

use graphlaunch_ir::PrimaryMap;
use graphlaunch_runtime::backend::{BodyId, Choice, EdgeKind, Node, NodeId, Result, Task, Work};

use crate::api::{Handle, pointer};
use crate::capture::OwnedGraph;
use crate::chooser::Chooser;
use crate::context::Context;
use crate::function::attributes_to_set;
use crate::params::with_node_params;
use crate::stream::blame;
use crate::sys::{self, CUgraph, CUgraphEdgeData, CUgraphNode, CUgraphNodeParams};

/// What one of our nodes became.
pub(crate) enum Added {
    Node(Handle<CUgraphNode>),
    /// The work that a capture's code queued.
    Captured {
        /// The nodes that it ends with.
        ends: Vec<Handle<CUgraphNode>>,
        /// The number of nodes in the whole graph after it.
        graph_size: usize,
    },
    Conditional(Box<Conditional>),
}

pub(crate) struct Conditional {
    node: Handle<CUgraphNode>,
    /// The handle of the value that selects a body.
    pub value: sys::CUgraphConditionalHandle,
    /// The kernels that set that value.
    pub choosers: Vec<Handle<CUgraphNode>>,
    bodies: Vec<Handle<CUgraph>>,
    work: Work,
}

impl Added {
    fn ends(&self) -> impl Iterator<Item = CUgraphNode> {
        let ends = match self {
            Self::Node(node) => std::slice::from_ref(node),
            Self::Conditional(conditional) => std::slice::from_ref(&conditional.node),
            Self::Captured { ends, .. } => ends,
        };
        ends.iter().map(|end| end.0)
    }
}

/// The edges into the next node, as the two lists that the driver takes.
#[derive(Default)]
struct Dependencies {
    nodes: Vec<CUgraphNode>,
    data: Vec<CUgraphEdgeData>,
}

impl Dependencies {
    fn add(&mut self, nodes: impl IntoIterator<Item = CUgraphNode>, kind: EdgeKind) {
        self.nodes.extend(nodes);
        let data = CUgraphEdgeData { from_port: kind.port, type_: kind.dependency, ..Default::default() };
        self.data.resize(self.nodes.len(), data);
    }

    /// Replaces the edges by plain ones from `nodes`.
    fn reset(&mut self, nodes: impl IntoIterator<Item = CUgraphNode>) {
        self.nodes.clear();
        self.data.clear();
        self.add(nodes, EdgeKind::PLAIN);
    }
}

const _: () = assert!(
    EdgeKind::RELAXED.port as u32 == sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        && EdgeKind::RELAXED.dependency as u32 == sys::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
);

/// Where a node is, and whether the graph or body can end with it.
struct Placement {
    parent: Option<BodyId>,
    /// Whether no later node waits for all of it.
    is_end: bool,
}

pub(crate) struct Builder<'a> {
    context: &'a Arc<Context>,
    chooser: &'a Chooser,
    graph: CUgraph,
    /// What the nodes that have no edges follow.
    roots: Vec<CUgraphNode>,
    added: PrimaryMap<NodeId, Added>,
    placements: PrimaryMap<NodeId, Placement>,
    before: Dependencies,
}

impl<'a> Builder<'a> {
    pub fn new(
        context: &'a Arc<Context>,
        chooser: &'a Chooser,
        graph: CUgraph,
        roots: Vec<CUgraphNode>,
    ) -> Self {
        let (added, placements, before) = Default::default();
        Self { context, chooser, graph, roots, added, placements, before }
    }

    /// Adds `node`. Captured code needs the graph's `owner`, since a failed capture destroys the graph.
    pub fn add(&mut self, node: &Node, owner: Option<&mut OwnedGraph>) -> Result<()> {
        let is_root = node.after.is_empty() && node.parent.is_none();
        self.before.reset(self.roots.iter().copied().filter(|_| is_root));
        for edge in &node.after {
            self.before.add(self.added[edge.from].ends(), edge.kind);
            // Our own twins wait for their predecessors before they can end. A borrowed kernel behind a relaxed
            // edge may not wait.
            self.placements[edge.from].is_end &=
                edge.is_relaxed() && crate::function::is_borrowed(&node.task.work);
        }
        let graph = match node.parent.map(|body| (&self.added[body.node], body.case)) {
            Some((Added::Conditional(conditional), case)) => conditional.bodies[case].0,
            _ => self.graph,
        };
        let added = match (&node.task.work, owner) {
            (Work::Capture(capture), Some(owner)) => {
                owner.capture(capture, graph, &self.before.nodes).and_then(|ends| {
                    Ok(Added::Captured {
                        ends: ends.into_iter().map(Handle).collect(),
                        graph_size: owner.node_count()?,
                    })
                })
            }
            (work @ Work::Conditional { choice, bodies, .. }, _) => {
                self.conditional(graph, work, *choice, *bodies)
            }
            (work, _) => self.simple(graph, work).map(Added::Node),
        };
        self.added.push(added.map_err(|error| blame(error, &node.task))?);
        self.placements.push(Placement { parent: node.parent, is_end: true });
        Ok(())
    }

    /// Adds a kernel that starts by waiting, behind the roots. Only an edge from a kernel can be relaxed.
    pub fn add_waiting(mut self, task: &Task) -> Result<CUgraphNode> {
        for &root in &self.roots {
            let mut kind = 0;
            // SAFETY: the node is alive, and the pointer is to a local.
            self.context.call("query a node", |api| unsafe { (api.cuGraphNodeGetType)(root, &mut kind) })?;
            let is_kernel = kind == sys::CU_GRAPH_NODE_TYPE_KERNEL;
            self.before.add([root], if is_kernel { EdgeKind::RELAXED } else { EdgeKind::PLAIN });
        }
        self.simple(self.graph, &task.work).map(|node| node.0).map_err(|error| blame(error, task))
    }

    fn add_node(&self, graph: CUgraph, params: &mut CUgraphNodeParams) -> Result<CUgraphNode> {
        let (Dependencies { nodes, data }, mut node) = (&self.before, null_mut());
        // SAFETY: both lists have the stated length, and the driver copies all that it is given.
        self.context.call("add the step to a graph", |api| unsafe {
            (api.cuGraphAddNode_v2)(&mut node, graph, pointer(nodes), pointer(data), nodes.len(), params)
        })?;
        Ok(node)
    }

    /// Adds work that is one node.
    fn simple(&self, graph: CUgraph, work: &Work) -> Result<Handle<CUgraphNode>> {
        let node = with_node_params(self.context, work, |params| self.add_node(graph, params))?;
        let Work::Launch(launch) = work else { return Ok(Handle(node)) };
        for attribute in attributes_to_set(launch)? {
            // SAFETY: the node is a live kernel node, and the value is a whole union.
            self.context.call("set a launch's attribute", |api| unsafe {
                (api.cuGraphKernelNodeSetAttribute)(node, attribute.id, &attribute.value)
            })?;
        }
        Ok(Handle(node))
    }

    fn conditional(&mut self, graph: CUgraph, work: &Work, choice: Choice, bodies: usize) -> Result<Added> {
        let (context, mut value) = (self.context, 0);
        // SAFETY: the graph is alive, and the pointer is to a local.
        context.call("create a condition", |api| unsafe {
            (api.cuGraphConditionalHandleCreate)(&mut value, graph, context.handle.0, 0, 0)
        })?;
        let chooser = self.simple(graph, &self.chooser.launch(context, value, work)?)?;
        self.before.reset([chooser.0]);
        let mut params =
            CUgraphNodeParams { type_: sys::CU_GRAPH_NODE_TYPE_CONDITIONAL, ..Default::default() };
        params.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
            handle: value,
            type_: match choice {
                Choice::If => sys::CU_GRAPH_COND_TYPE_IF,
                Choice::While => sys::CU_GRAPH_COND_TYPE_WHILE,
                Choice::Case => sys::CU_GRAPH_COND_TYPE_SWITCH,
            },
            size: bodies as u32,
            phGraph_out: null_mut(),
            ctx: context.handle.0,
        };
        let node = Handle(self.add_node(graph, &mut params)?);
        // SAFETY: the driver has set `phGraph_out` to a list of the node's bodies.
        let bodies =
            unsafe { std::slice::from_raw_parts(params.__bindgen_anon_1.conditional.phGraph_out, bodies) };
        let bodies = bodies.iter().copied().map(Handle).collect();
        Ok(Added::Conditional(Box::new(Conditional {
            node,
            value,
            choosers: vec![chooser],
            bodies,
            work: work.clone(),
        })))
    }

    /// Ends each loop's body with a new test. Gives what the nodes became, and the ones that the graph ends with.
    pub fn finish(mut self) -> Result<(PrimaryMap<NodeId, Added>, Vec<CUgraphNode>)> {
        let mut ends = HashMap::<Option<BodyId>, Vec<CUgraphNode>>::new();
        for (node, placement) in self.placements.iter().filter(|(_, placement)| placement.is_end) {
            ends.entry(placement.parent).or_default().extend(self.added[node].ends());
        }
        let mut all = std::mem::take(&mut self.added);
        for (node, added) in &mut all {
            if let Added::Conditional(conditional) = added
                && matches!(conditional.work, Work::Conditional { choice: Choice::While, .. })
            {
                self.before.reset(ends.remove(&Some(BodyId { node, case: 0 })).unwrap_or_default());
                let test = self.chooser.launch(self.context, conditional.value, &conditional.work)?;
                conditional.choosers.push(self.simple(conditional.bodies[0].0, &test)?);
            }
        }
        Ok((all, ends.remove(&None).unwrap_or(self.roots)))
    }
}
