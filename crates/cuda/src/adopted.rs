//! A copy of someone else's graph, which can be queued like any other work.

use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{self, Result};
use graphlaunch_runtime::lock;

use crate::capture::{self, OwnedGraph, pointer};
use crate::context::Context;
use crate::ours;
use crate::stream::Stream;
use crate::sys::{Handle, NULL, NodeParams, node_type};

/// A `CUgraph`, copied.
pub struct AdoptedGraph {
    context: Arc<Context>,
    /// The graph, and its executable once it has been launched on its own. Neither is thread-safe.
    handles: Mutex<(OwnedGraph, Handle)>,
}

impl AdoptedGraph {
    pub(crate) fn new(context: Arc<Context>, original: Handle) -> Result<Self> {
        let mut copy = NULL;
        // SAFETY: the caller vouches for the graph, and the pointer is to a local.
        let copied = context.call("copy the graph", |api| unsafe { (api.cuGraphClone)(&mut copy, original) });
        copied.map_err(|mut error| {
            error.message += "; a graph with conditional or allocation nodes cannot be copied, so capture the code that made it instead";
            error
        })?;
        Ok(Self { handles: Mutex::new((OwnedGraph::over(context.clone(), copy), NULL)), context })
    }

    /// Launches the graph on `stream`, or adds it to the capture that is open there.
    ///
    /// # Safety
    /// All that its nodes touch must stay alive until they have run.
    pub unsafe fn enqueue(&self, stream: &dyn backend::Stream) -> Result<()> {
        let (context, handle, (graph, executable)) =
            (&self.context, ours::<Stream>(stream)?.handle, &mut *lock(&self.handles));
        if stream.is_capturing() {
            let ((parent, after), mut node, mut params) =
                (capture::position(context, handle)?, NULL, NodeParams::new(node_type::CHILD));
            params.of.handle = graph.handle;
            // SAFETY: the handles are alive, and the list has the stated length.
            context.call("add the adopted graph", |api| unsafe {
                (api.cuGraphAddNode_v2)(
                    &mut node,
                    parent,
                    pointer(&after),
                    std::ptr::null(),
                    after.len(),
                    &mut params,
                )
            })?;
            return capture::continue_after(context, handle, &[node]);
        }
        if *executable == NULL {
            // SAFETY: the graph is alive.
            context.call_aside("instantiate the adopted graph", |api| unsafe {
                (api.cuGraphInstantiateWithFlags)(executable, graph.handle, 0)
            })?;
        }
        // SAFETY: the handles are alive, and the caller vouches for the memory.
        context.call("launch the adopted graph", |api| unsafe { (api.cuGraphLaunch)(*executable, handle) })
    }
}

impl Drop for AdoptedGraph {
    fn drop(&mut self) {
        let executable = lock(&self.handles).1;
        if executable != NULL {
            // SAFETY: it is ours, and the driver frees one in flight when it has finished.
            self.context.release(|api| unsafe { (api.cuGraphExecDestroy)(executable) });
        }
    }
}
