//! Executable graphs, built node by node.

use std::sync::Arc;

use graphlaunch_runtime::backend::{self, Node, Result, Task, Work};

use crate::context::Context;
use crate::module::with_kernel_params;
use crate::ours;
use crate::stream::{Stream, blame};
use crate::sys::{
    CopyParams, CopySide, FillParams, Handle, MEMORY_UNIFIED, NULL, NodeParams, PLAIN_EDGE,
    PROGRAMMATIC_EDGE, node_type,
};

pub(crate) struct Graph {
    context: Arc<Context>,
    /// Patches name the nodes of the source graph, so it lives as long as the executable.
    source: Handle,
    executable: Handle,
    nodes: Vec<Handle>,
}

/// Calls `call` with the driver's form of `task`, whose pointers last for that call only.
fn with_node_params(
    context: &Context,
    task: &Task,
    call: impl FnOnce(&mut NodeParams) -> Result<()>,
) -> Result<()> {
    let result = match task.work {
        Work::Launch(ref launch) => with_kernel_params(launch, |kernel| {
            let mut params = NodeParams::new(node_type::KERNEL);
            params.of.kernel = kernel;
            call(&mut params)
        }),
        Work::Copy { from, to, bytes } => {
            let side = |device| CopySide { memory_type: MEMORY_UNIFIED, device, ..CopySide::default() };
            let mut params = NodeParams::new(node_type::COPY);
            params.of.copy = CopyParams {
                flags: [0; 2],
                context: context.handle,
                from: side(from),
                to: side(to),
                extent: [bytes, 1, 1],
            };
            call(&mut params)
        }
        Work::Fill { to, value, width, count } => {
            let mut params = NodeParams::new(node_type::FILL);
            params.of.fill = FillParams {
                to,
                pitch: 0,
                value,
                element_size: width as u32,
                width: count,
                height: 1,
                context: context.handle,
            };
            call(&mut params)
        }
    };
    result.map_err(|error| blame(error, task))
}

impl Graph {
    pub fn instantiate(context: Arc<Context>, nodes: &[Node]) -> Result<Self> {
        let mut graph = Self {
            context: context.clone(),
            source: NULL,
            executable: NULL,
            nodes: Vec::with_capacity(nodes.len()),
        };
        // SAFETY: the pointer is to a field.
        context.call("create a graph", |api| unsafe { (api.cuGraphCreate)(&mut graph.source, 0) })?;
        let (mut before, mut edges) = (Vec::new(), Vec::new());
        for node in nodes {
            before.clear();
            before.extend(node.after.iter().map(|edge| graph.nodes[edge.from]));
            edges.clear();
            edges.extend(
                node.after.iter().map(|edge| if edge.relaxed { PROGRAMMATIC_EDGE } else { PLAIN_EDGE }),
            );
            let (before_pointer, edges_pointer) = if before.is_empty() {
                (std::ptr::null(), std::ptr::null())
            } else {
                (before.as_ptr(), edges.as_ptr())
            };
            let mut handle = NULL;
            with_node_params(&context, &node.task, |params| {
                // SAFETY: both arrays have the stated length, and the driver copies all that it is given.
                context.call("add the step to a graph", |api| unsafe {
                    (api.cuGraphAddNode_v2)(
                        &mut handle,
                        graph.source,
                        before_pointer,
                        edges_pointer,
                        before.len(),
                        params,
                    )
                })
            })?;
            graph.nodes.push(handle);
        }
        // SAFETY: the source graph is alive, and the pointer is to a field.
        context.call_aside("instantiate a graph", |api| unsafe {
            (api.cuGraphInstantiateWithFlags)(&mut graph.executable, graph.source, 0)
        })?;
        Ok(graph)
    }
}

impl backend::Graph for Graph {
    fn upload(&mut self, stream: &dyn backend::Stream) -> Result<()> {
        let stream = ours::<Stream>(stream)?;
        // SAFETY: both handles are alive, and an upload runs nothing.
        self.context
            .call("upload a graph", |api| unsafe { (api.cuGraphUpload)(self.executable, stream.handle) })
    }

    fn patch(&mut self, node: usize, task: &Task) -> Result<()> {
        let (context, executable, node, doing) =
            (&self.context, self.executable, self.nodes[node], "change a graph's node");
        if let Work::Launch(launch) = &task.work {
            // SAFETY: the handles are alive, and the driver copies the parameters.
            let set = |kernel| {
                context.call(doing, |api| unsafe {
                    (api.cuGraphExecKernelNodeSetParams_v2)(executable, node, &kernel)
                })
            };
            return with_kernel_params(launch, set).map_err(|error| blame(error, task));
        }
        // SAFETY: the handles are alive, and the driver copies the parameters.
        with_node_params(context, task, |params| {
            context.call(doing, |api| unsafe { (api.cuGraphExecNodeSetParams)(executable, node, params) })
        })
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
        if self.executable != NULL {
            // SAFETY: it is ours, and the driver frees one in flight when it has finished.
            self.context.release(|api| unsafe { (api.cuGraphExecDestroy)(self.executable) });
        }
        if self.source != NULL {
            // SAFETY: it is ours, and nothing refers to it any more.
            self.context.release(|api| unsafe { (api.cuGraphDestroy)(self.source) });
        }
    }
}
