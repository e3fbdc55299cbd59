//! Makes a graph of plain data.

use std::ffi::c_void;
use std::sync::Arc;

use graphlaunch_runtime::backend::{self, BackendError, Failure, Result};

use super::read::{ends, node_attribute};
use super::{Launch, Node, Pitched, Work};
use crate::capture::{self, OwnedGraph, pointer};
use crate::context::Context;
use crate::inspect::{PACKED_ARGUMENTS, PACKED_SIZE};
use crate::stream::Stream;
use crate::sys::{
    Attribute, CopyParams, CopyShape, CopySide, EdgeData, FillParams, Handle, KernelParams, MEMORY_UNIFIED,
    NULL, NodeParams, PLAIN_EDGE, UpdateInfo, node_type,
};
use crate::{Gpu, ours};

/// Queues a list of nodes as often as it is asked to.
pub struct Replay {
    context: Arc<Context>,
    nodes: Vec<Node>,
    /// For launching the nodes on their own. Null until that is first needed.
    executable: Handle,
    is_stale: bool,
}

impl Replay {
    /// A replay of no nodes yet.
    pub fn new(gpu: &Gpu) -> Self {
        Self { context: gpu.context.clone(), nodes: Vec::new(), executable: NULL, is_stale: true }
    }

    /// Sets the nodes, for later launches only.
    pub fn set(&mut self, nodes: Vec<Node>) {
        (self.nodes, self.is_stale) = (nodes, true);
    }

    /// Launches the nodes on `stream`, or adds them to the capture that is open there.
    ///
    /// # Safety
    /// Their kernels, and all that they touch, must stay alive until they have run.
    pub unsafe fn enqueue(&mut self, stream: &dyn backend::Stream) -> Result<()> {
        let (context, handle) = (self.context.clone(), ours::<Stream>(stream)?.handle);
        if stream.is_capturing() {
            let (graph, before) = capture::position(&context, handle)?;
            let added = self.add_to(graph, &before)?;
            let ends: Vec<Handle> = ends(&self.nodes, 0).map(|end| added[end]).collect();
            return capture::continue_after(&context, handle, &ends);
        }
        if self.is_stale {
            let (graph, mut info) = (OwnedGraph::new(context.clone())?, UpdateInfo::default());
            self.add_to(graph.handle, &[])?;
            // SAFETY: both handles are alive, and the pointer is to a local.
            let update = |api: &crate::sys::Api| unsafe {
                (api.cuGraphExecUpdate_v2)(self.executable, graph.handle, &mut info)
            };
            if self.executable == NULL || context.call_aside("update a graph", update).is_err() {
                self.release();
                // SAFETY: the graph is alive.
                context.call_aside("instantiate the captured graph", |api| unsafe {
                    (api.cuGraphInstantiateWithFlags)(&mut self.executable, graph.handle, 0)
                })?;
            }
            self.is_stale = false;
        }
        // SAFETY: the handles are alive, and the caller vouches for the rest.
        context
            .call("launch the captured graph", |api| unsafe { (api.cuGraphLaunch)(self.executable, handle) })
    }

    /// Adds the nodes to `graph`, with their roots behind `before`.
    fn add_to(&self, graph: Handle, before: &[Handle]) -> Result<Vec<Handle>> {
        let (context, mut added) = (&self.context, Vec::with_capacity(self.nodes.len()));
        for node in &self.nodes {
            let (after, data): (Vec<Handle>, Vec<EdgeData>) = if node.after.is_empty() {
                before.iter().map(|node| (*node, PLAIN_EDGE)).unzip()
            } else {
                node.after
                    .iter()
                    .map(|edge| (added[edge.from], [edge.port, 0, edge.kind, 0, 0, 0, 0, 0]))
                    .unzip()
            };
            let add = |params: &mut NodeParams| {
                let mut handle = NULL;
                // SAFETY: both lists have the stated length, and the driver copies all that it is given.
                context.call("add a captured node to a graph", |api| unsafe {
                    (api.cuGraphAddNode_v2)(
                        &mut handle,
                        graph,
                        pointer(&after),
                        pointer(&data),
                        after.len(),
                        params,
                    )
                })?;
                Ok(handle)
            };
            added.push(match &node.work {
                Work::Launch(launch) => add_launch(context, launch, add).map_err(|mut error| {
                    error.message += &format!(" (the kernel {})", launch.kernel.symbol);
                    error
                })?,
                work => add(&mut node_params(context, work)?)?,
            });
        }
        Ok(added)
    }

    fn release(&mut self) {
        let executable = std::mem::take(&mut self.executable);
        if executable != NULL {
            // SAFETY: it is ours, and the driver frees one in flight when it has finished.
            self.context.release(|api| unsafe { (api.cuGraphExecDestroy)(executable) });
        }
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.release();
    }
}

fn node_params(context: &Context, work: &Work) -> Result<NodeParams> {
    let mut params = NodeParams::new(node_type::EMPTY);
    match *work {
        Work::Copy { from, to, extent } => {
            let side = |side: Pitched| CopySide {
                memory_type: MEMORY_UNIFIED,
                device: side.address,
                array_and_pitch: [0, 0, side.pitch as usize, side.rows as usize],
                ..CopySide::default()
            };
            let shape =
                CopyShape { from: side(from), to: side(to), extent: extent.map(|extent| extent as usize) };
            (params.node_type, params.of.copy) =
                (node_type::COPY, CopyParams { flags: [0; 2], context: context.handle, shape });
        }
        Work::Fill { to, pitch, value, width, extent } => {
            let fill = FillParams {
                to,
                pitch: pitch as usize,
                value,
                element_size: width,
                width: extent[0] as usize,
                height: extent[1] as usize,
                context: context.handle,
            };
            (params.node_type, params.of.fill) = (node_type::FILL, fill);
        }
        Work::Empty => {}
        _ => return Err(BackendError::new(Failure::Driver, "this kind of node cannot be built again")),
    }
    Ok(params)
}

fn add_launch(
    context: &Context,
    launch: &Launch,
    add: impl FnOnce(&mut NodeParams) -> Result<Handle>,
) -> Result<Handle> {
    let (bytes, declared) = (&launch.arguments, &launch.kernel.params);
    let mut pointers: Vec<*mut c_void> =
        declared.iter().map(|param| bytes[param.clone()].as_ptr().cast_mut().cast()).collect();
    let mut size = bytes.len();
    let mut extra = [
        PACKED_ARGUMENTS as _,
        bytes.as_ptr() as _,
        PACKED_SIZE as _,
        (&raw mut size).cast(),
        std::ptr::null_mut(),
    ];
    // A cooperative launch cannot take packed arguments, so they are packed only if nothing else holds them all.
    let is_packed = declared.iter().all(|param| param.end < size) && size > 0;
    let mut params = NodeParams::new(node_type::KERNEL);
    params.of.kernel = KernelParams {
        function: Handle(launch.kernel.function),
        grid: launch.grid,
        block: launch.block,
        shared: launch.shared,
        padding: 0,
        params: if is_packed || pointers.is_empty() { std::ptr::null_mut() } else { pointers.as_mut_ptr() },
        extra: if is_packed { extra.as_mut_ptr() } else { std::ptr::null_mut() },
        kernel: NULL,
        context: NULL,
    };
    let node = add(&mut params)?;
    // The driver reports its defaults too, and setting one is not always the same as leaving it.
    for (id, words) in
        launch.attributes.iter().filter(|(id, words)| node_attribute(context, node, *id) != Some(*words))
    {
        let attribute = Attribute::new(*id, words);
        // SAFETY: the node is a live kernel node, and the value is a whole union.
        context.call(&format!("set launch attribute {id}"), |api| unsafe {
            (api.cuGraphKernelNodeSetAttribute)(node, *id, &attribute.value)
        })?;
    }
    Ok(node)
}
