//! Executable graphs.

use std::sync::Arc;

use graphlaunch_runtime::backend::{self, BackendError, Failure, Node, Result, Task, Work};

use crate::builder::{Added, Builder, Chooser, with_node_params};
use crate::capture::OwnedGraph;
use crate::context::Context;
use crate::module::{attributes, with_kernel_params};
use crate::ours;
use crate::stream::{Stream, blame};
use crate::sys::{Handle, NULL, UpdateInfo};

pub(crate) struct Graph {
    context: Arc<Context>,
    chooser: Arc<Chooser>,
    executable: Handle,
    /// Patches name the nodes of the first source graph, so it stays, and with it its kernels.
    source: OwnedGraph,
    added: Vec<Added>,
    nodes: Vec<Node>,
}

fn build(context: &Arc<Context>, chooser: &Chooser, nodes: &[Node]) -> Result<(OwnedGraph, Vec<Added>)> {
    let mut source = OwnedGraph::new(context.clone())?;
    let mut builder = Builder::new(context, chooser, source.handle, Vec::new());
    nodes.iter().try_for_each(|node| builder.add(node, Some(&mut source)))?;
    Ok((source, builder.finish()?.0))
}

/// What an update must find unchanged: the edges, and of each task its kind and its attributes.
fn form(node: &Node) -> Node {
    let work = match &node.task.work {
        Work::Launch(launch) => Work::Launch(backend::Launch {
            arguments: Vec::new(),
            function: launch.function.clone(),
            moves: None,
            ..*launch
        }),
        Work::Capture(capture) => {
            Work::Capture(backend::Capture { stream: capture.stream.clone(), enqueue: Arc::new(|| Ok(())) })
        }
        other => other.clone(),
    };
    Node {
        task: Task { work, label: node.task.label.clone(), claims: None },
        after: node.after.clone(),
        parent: node.parent,
    }
}

fn refusal(why: &str) -> BackendError {
    BackendError::new(Failure::Driver, why)
}

impl Graph {
    pub fn instantiate(context: Arc<Context>, chooser: Arc<Chooser>, nodes: &[Node]) -> Result<Self> {
        let ((source, added), mut executable) = (build(&context, &chooser, nodes)?, NULL);
        // SAFETY: the source graph is alive, and the pointer is to a local.
        context.call_aside("instantiate a graph", |api| unsafe {
            (api.cuGraphInstantiateWithFlags)(&mut executable, source.handle, 0)
        })?;
        Ok(Self { context, chooser, executable, source, added, nodes: nodes.iter().map(form).collect() })
    }

    fn set(&self, node: Handle, work: &Work) -> Result<()> {
        let (context, executable, doing) = (&self.context, self.executable, "change a graph's node");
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
        if nodes.len() != self.nodes.len() {
            return Some("its number of nodes has changed");
        }
        self.nodes.iter().zip(nodes).find_map(|(old, new)| match (&old.task.work, &new.task.work) {
            _ if (&old.after, old.parent) != (&new.after, new.parent) => Some("its edges have changed"),
            (Work::Conditional { .. }, _) => Some("it has conditional nodes"),
            // Some drivers accept this, and silently keep the old attributes.
            (Work::Launch(old), Work::Launch(new)) if attributes(old) != attributes(new) => {
                Some("a launch's cluster or cooperation has changed")
            }
            (old, new) => (std::mem::discriminant(old) != std::mem::discriminant(new))
                .then_some("a node has changed its kind"),
        })
    }
}

impl backend::Graph for Graph {
    fn patch(&mut self, node: usize, task: &Task) -> Result<()> {
        let patched = match &self.added[node] {
            Added::Node(node) => self.set(*node, &task.work),
            Added::Conditional { value, choosers, .. } => {
                let launch = self.chooser.launch(&self.context, *value, &task.work)?;
                choosers.iter().try_for_each(|chooser| self.set(*chooser, &launch))
            }
            Added::Captured(..) => Err(refusal("captured nodes cannot be patched")),
        };
        patched.map_err(|error| blame(error, task))
    }

    fn update(&mut self, nodes: &[Node]) -> Result<()> {
        if let Some(why) = self.mismatch(nodes) {
            return Err(refusal(why));
        }
        let ((source, added), mut info) =
            (build(&self.context, &self.chooser, nodes)?, UpdateInfo::default());
        // The driver pairs nodes by their order, so a capture of another size would shift ours.
        if self
            .added
            .iter()
            .zip(&added)
            .any(|pair| matches!(pair, (Added::Captured(_, old), Added::Captured(_, new)) if old != new))
        {
            return Err(refusal("captured code has queued a different number of nodes"));
        }
        // SAFETY: both graphs are alive, and the pointer is to a local.
        let updated = self.context.call_aside("update a graph", |api| unsafe {
            (api.cuGraphExecUpdate_v2)(self.executable, source.handle, &mut info)
        });
        updated.map_err(|error| match info.result {
            2 => refusal("the edges among its captured nodes have changed"),
            3 => refusal("a captured node has changed its kind"),
            4 | 7 => refusal("a kernel was replaced by one that the driver cannot put in its place"),
            5 => refusal("a copy or a fill has changed in a way that the driver cannot follow"),
            6 => refusal("it holds nodes that the driver cannot update, such as allocations"),
            8 => refusal("a launch's attributes have changed"),
            _ => error,
        })
    }

    fn raw(&self) -> Option<(usize, usize)> {
        Some((self.source.handle.0, self.executable.0))
    }

    unsafe fn replay(&mut self, stream: &dyn backend::Stream) -> Result<()> {
        let stream = ours::<Stream>(stream)?;
        // SAFETY: both handles are alive, and the caller vouches for the memory.
        self.context
            .call("launch a graph", |api| unsafe { (api.cuGraphLaunch)(self.executable, stream.handle) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the driver frees one in flight when it has finished.
        self.context.release(|api| unsafe { (api.cuGraphExecDestroy)(self.executable) });
    }
}
