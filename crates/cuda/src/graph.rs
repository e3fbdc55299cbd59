//! Executable graphs.

use std::mem::{Discriminant, discriminant};
use std::ptr::null_mut;
use std::sync::Arc;

use graphlaunch_ir::PrimaryMap;
use graphlaunch_runtime::backend::{
    self, Attributes, BackendError, BodyId, Edge, Failure, Function, Node, NodeId, Result, Task, Work,
};

use crate::api::Handle;
use crate::builder::{Added, Builder};
use crate::capture::OwnedGraph;
use crate::chooser::Chooser;
use crate::context::Context;
use crate::function::with_kernel_params;
use crate::ours;
use crate::params::with_node_params;
use crate::stream::{Stream, blame};
use crate::sys::{self, CUgraphExec, CUgraphNode, CUstream};

/// A `CUgraphExec` that is destroyed on drop.
pub(crate) struct Executable {
    context: Arc<Context>,
    pub handle: Handle<CUgraphExec>,
}

impl Executable {
    pub fn new(context: Arc<Context>, source: &OwnedGraph) -> Result<Self> {
        // SAFETY: its owner keeps the graph alive.
        unsafe { Self::of_raw(context, source.handle.0) }
    }

    /// # Safety
    /// The graph must be alive.
    pub unsafe fn of_raw(context: Arc<Context>, source: sys::CUgraph) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the caller vouches for the graph, and the pointer is to a local.
        context.call_aside("instantiate a graph", |api| unsafe {
            (api.cuGraphInstantiateWithFlags)(&mut handle, source, 0)
        })?;
        Ok(Self { context, handle: Handle(handle) })
    }

    /// # Safety
    /// The stream must be alive, and all that the nodes touch must stay so until they have run.
    #[inline]
    pub unsafe fn launch(&mut self, stream: CUstream) -> Result<()> {
        // SAFETY: the executable is alive, and the caller vouches for the rest.
        self.context.call("launch a graph", |api| unsafe { (api.cuGraphLaunch)(self.handle.0, stream) })
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the driver frees one in flight when it has finished.
        self.context.release(|api| unsafe { (api.cuGraphExecDestroy)(self.handle.0) });
    }
}

pub(crate) struct Graph {
    chooser: Arc<Chooser>,
    executable: Executable,
    /// Patches name the nodes of the first source graph, so it stays.
    source: OwnedGraph,
    added: PrimaryMap<NodeId, Added>,
    forms: PrimaryMap<NodeId, Form>,
}

/// What a patch or an update must find unchanged in a node.
struct Form {
    kind: Discriminant<Work>,
    after: Vec<Edge>,
    parent: Option<BodyId>,
    attributes: Attributes,
    /// The source graph goes on naming these after an update, so they are kept alive.
    _function: Option<Arc<dyn Function>>,
    _event: Option<Arc<dyn backend::Event>>,
}

impl Form {
    fn of(node: &Node) -> Self {
        let work = &node.task.work;
        let launch = if let Work::Launch(launch) = work { Some(launch) } else { None };
        Self {
            kind: discriminant(work),
            after: node.after.clone(),
            parent: node.parent,
            attributes: launch.map(|launch| launch.attributes.clone()).unwrap_or_default(),
            _function: launch.map(|launch| launch.function.clone()),
            _event: if let Work::Record(event) | Work::Wait(event) = work {
                Some(event.clone())
            } else {
                None
            },
        }
    }

    /// Why `work` cannot take this node's place, if it cannot.
    fn mismatch(&self, work: &Work) -> Option<&'static str> {
        match work {
            _ if discriminant(work) != self.kind => Some("a node has changed its kind"),
            // Some drivers accept this, and silently keep the old attributes.
            Work::Launch(launch) if launch.attributes != self.attributes => {
                Some("a launch's cluster, cooperation or other attributes have changed")
            }
            _ => None,
        }
    }
}

fn build(
    context: &Arc<Context>,
    chooser: &Chooser,
    nodes: &[Node],
) -> Result<(OwnedGraph, PrimaryMap<NodeId, Added>)> {
    let mut source = OwnedGraph::new(context.clone())?;
    let mut builder = Builder::new(context, chooser, source.handle.0, Vec::new());
    nodes.iter().try_for_each(|node| builder.add(node, Some(&mut source)))?;
    Ok((source, builder.finish()?.0))
}

fn refusal(why: &str) -> BackendError {
    BackendError::new(Failure::Driver, why)
}

impl Graph {
    pub fn instantiate(context: Arc<Context>, chooser: Arc<Chooser>, nodes: &[Node]) -> Result<Self> {
        let (source, added) = build(&context, &chooser, nodes)?;
        let executable = Executable::new(context, &source)?;
        Ok(Self { chooser, executable, source, added, forms: nodes.iter().map(Form::of).collect() })
    }

    fn set(&self, node: CUgraphNode, work: &Work) -> Result<()> {
        let (context, executable, doing) =
            (&self.executable.context, self.executable.handle.0, "change a graph's node");
        // SAFETY: the handles are alive, and the driver copies the parameters.
        unsafe {
            match work {
                Work::Launch(launch) => with_kernel_params(launch, |kernel| {
                    context
                        .call(doing, |api| (api.cuGraphExecKernelNodeSetParams_v2)(executable, node, &kernel))
                }),
                _ => with_node_params(context, work, |params| {
                    context.call(doing, |api| (api.cuGraphExecNodeSetParams)(executable, node, params))
                }),
            }
        }
    }

    /// Why `nodes` cannot take the place of this graph's, as far as that can be told without the driver.
    fn mismatch(&self, nodes: &[Node]) -> Option<&'static str> {
        if nodes.len() != self.forms.len() {
            return Some("its number of nodes has changed");
        }
        self.forms.iter().zip(nodes).find_map(|((id, old), new)| {
            if (&old.after, old.parent) != (&new.after, new.parent) {
                Some("its edges have changed")
            } else if matches!(self.added[id], Added::Conditional(_)) {
                Some("it has conditional nodes")
            } else {
                old.mismatch(&new.task.work)
            }
        })
    }
}

impl backend::Graph for Graph {
    fn patch(&mut self, node: NodeId, task: &Task) -> Result<()> {
        // Most launches have no attributes, and looking at the form would cost them a cache miss.
        let has_attributes =
            matches!(&task.work, Work::Launch(launch) if launch.attributes.iter().next().is_some());
        let mismatch = has_attributes.then(|| self.forms[node].mismatch(&task.work)).flatten();
        let patched = match (&self.added[node], mismatch) {
            (_, Some(why)) => Err(refusal(why)),
            (Added::Node(node), None) => self.set(node.0, &task.work),
            (Added::Conditional(conditional), None) => {
                let launch = self.chooser.launch(&self.executable.context, conditional.value, &task.work)?;
                conditional.choosers.iter().try_for_each(|chooser| self.set(chooser.0, &launch))
            }
            (Added::Captured { .. }, None) => Err(refusal("what captured code queued cannot be patched")),
        };
        patched.map_err(|error| blame(error, task))
    }

    fn update(&mut self, nodes: &[Node]) -> Result<()> {
        if let Some(why) = self.mismatch(nodes) {
            return Err(refusal(why));
        }
        let context = &self.executable.context;
        let (source, added) = build(context, &self.chooser, nodes)?;
        // The driver pairs nodes by their order, so a capture of another size would shift ours.
        let graph_size =
            |added: &Added| if let Added::Captured { graph_size, .. } = added { *graph_size } else { 0 };
        if !self.added.values().map(graph_size).eq(added.values().map(graph_size)) {
            return Err(refusal("captured code has queued a different number of nodes"));
        }
        let mut info = sys::CUgraphExecUpdateResultInfo::default();
        // SAFETY: both graphs are alive, and the pointer is to a local.
        let updated = context.call_aside("update a graph", |api| unsafe {
            (api.cuGraphExecUpdate_v2)(self.executable.handle.0, source.handle.0, &mut info)
        });
        updated.map_err(|error| match info.result {
            sys::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => {
                refusal("the edges among its captured nodes have changed")
            }
            sys::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED => {
                refusal("a captured node has changed its kind")
            }
            sys::CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED
            | sys::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE => {
                refusal("a kernel was replaced by one that the driver cannot put in its place")
            }
            sys::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED => {
                refusal("a copy or a fill has changed in a way that the driver cannot follow")
            }
            sys::CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED => {
                refusal("it holds nodes that the driver cannot update, such as allocations")
            }
            sys::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED => {
                refusal("a launch's attributes have changed")
            }
            _ => error,
        })
    }

    fn raw(&self) -> Option<(usize, usize)> {
        Some((self.source.handle.0 as usize, self.executable.handle.0 as usize))
    }

    unsafe fn replay(&mut self, stream: &dyn backend::Stream) -> Result<()> {
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        unsafe { self.executable.launch(ours::<Stream>(stream)?.handle.0) }
    }
}
