//! Stream capture into graphs of our own.
//!
//! Captured nodes go straight into the graph, not into a child: a child cannot hold the allocation
//! nodes that libraries add, and relaxed edges do not cross its boundary.

use std::ptr::null_mut;
use std::sync::Arc;

use graphlaunch_runtime::backend::{BackendError, Capture, Failure, Result};

use crate::api::{Handle, pointer};
use crate::context::Context;
use crate::ours;
use crate::stream::Stream;
use crate::sys::{self, CUDA_ERROR_STREAM_CAPTURE_UNJOINED as UNJOINED, CUgraph, CUgraphNode, CUstream};

/// A `CUgraph` that is destroyed on drop.
pub(crate) struct OwnedGraph {
    context: Arc<Context>,
    pub handle: Handle<CUgraph>,
}

fn foreign(message: impl Into<String>) -> BackendError {
    BackendError::new(Failure::Foreign, message)
}

impl OwnedGraph {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        context.call("create a graph", |api| unsafe { (api.cuGraphCreate)(&mut handle, 0) })?;
        Ok(Self::over(context, handle))
    }

    /// Takes over `handle`.
    pub fn over(context: Arc<Context>, handle: CUgraph) -> Self {
        Self { context, handle: Handle(handle) }
    }

    pub fn node_count(&self) -> Result<usize> {
        self.count_nodes_of(self.handle.0)
    }

    /// `graph` is this one, or a body in it.
    fn count_nodes_of(&self, graph: CUgraph) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the graph is alive, and a null list asks for the count alone.
        self.context.call("count a graph's nodes", |api| unsafe {
            (api.cuGraphGetNodes)(graph, null_mut(), &mut count)
        })?;
        Ok(count)
    }

    /// Adds what `capture` queues to `graph`, which is this one or a body in it, behind the nodes `after`. Gives the
    /// nodes that it ends with.
    pub fn capture(
        &mut self,
        capture: &Capture,
        graph: CUgraph,
        after: &[CUgraphNode],
    ) -> Result<Vec<CUgraphNode>> {
        let (context, stream, before) =
            (self.context.clone(), ours::<Stream>(&*capture.stream)?.handle.0, self.count_nodes_of(graph)?);
        if capture.stream.is_capturing() {
            return Err(foreign(
                "its stream is being captured already; give each thread a stream of its own",
            ));
        }
        // This thread alone is held to the rules of capture, so that others can go on as they like.
        // SAFETY: the handles are alive, and the list has the stated length.
        context.call("begin a capture", |api| unsafe {
            (api.cuStreamBeginCaptureToGraph)(
                stream,
                graph,
                pointer(after),
                std::ptr::null(),
                after.len(),
                sys::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            )
        })?;
        let called = context.current(|_| (capture.enqueue)());
        let ends = position(&context, stream);
        let mut same_graph = null_mut();
        // SAFETY: this thread began the capture. Ending it, even an invalidated one, frees all its streams.
        let ended = context.current(|api| unsafe { (api.cuStreamEndCapture)(stream, &mut same_graph) });
        if ended != sys::CUDA_SUCCESS {
            // The driver destroys the graph of a capture that failed. If that was a body, the rest is not safe to free.
            self.handle.0 = null_mut();
            let said = called
                .as_ref()
                .err()
                .map(|error| format!("\nThe code's own error was: {error}"))
                .unwrap_or_default();
            return Err(match (ended, called) {
                (UNJOINED, Err(error)) => error,
                (UNJOINED, Ok(())) => foreign(
                    "the code forked another stream and did not join it; make its own stream wait for that one before it returns",
                ),
                (_, called) => BackendError {
                    source: called.err().and_then(|error| error.source),
                    ..foreign(format!(
                        "the code did something that a graph cannot hold: it waited for the GPU, read a result back, allocated or freed memory, \
                         used the default stream, or waited for an event from outside. Do that before recording, or in a `host` step. \
                         A second stream must first be forked, by making it wait for the captured one{said}"
                    ))
                },
            });
        }
        called?;
        if self.count_nodes_of(graph)? == before {
            return Err(foreign(
                "the code queued nothing on its stream; all its work must go to that stream, or to one forked from it",
            ));
        }
        Ok(ends?.1)
    }
}

impl Drop for OwnedGraph {
    fn drop(&mut self) {
        if !self.handle.0.is_null() {
            // SAFETY: it is ours, and an executable does not need it.
            self.context.release(|api| unsafe { (api.cuGraphDestroy)(self.handle.0) });
        }
    }
}

/// The graph that `stream` is being captured into, and the nodes that its next work would follow.
pub(crate) fn position(context: &Context, stream: CUstream) -> Result<(CUgraph, Vec<CUgraphNode>)> {
    let (mut status, mut id, mut graph, mut nodes, mut edges, mut count) =
        (0, 0, null_mut(), std::ptr::null(), std::ptr::null(), 0);
    // SAFETY: the stream is alive, and the pointers are to locals.
    context.call("query a capture", |api| unsafe {
        (api.cuStreamGetCaptureInfo_v3)(
            stream,
            &mut status,
            &mut id,
            &mut graph,
            &mut nodes,
            &mut edges,
            &mut count,
        )
    })?;
    if status != sys::CU_STREAM_CAPTURE_STATUS_ACTIVE {
        return Err(foreign("the stream is not being captured, or its capture has failed"));
    }
    if count == 0 {
        return Ok((graph, Vec::new()));
    }
    // SAFETY: the driver's list has `count` entries, and lasts until the next call on the stream.
    Ok((graph, unsafe { std::slice::from_raw_parts(nodes, count) }.into()))
}

/// Makes the next work on a stream that is being captured follow `nodes`.
pub(crate) fn continue_after(context: &Context, stream: CUstream, nodes: &[CUgraphNode]) -> Result<()> {
    // SAFETY: the handles are alive, and the list has the stated length.
    context.call("extend a capture", |api| unsafe {
        (api.cuStreamUpdateCaptureDependencies_v2)(
            stream,
            pointer(nodes).cast_mut(),
            std::ptr::null(),
            nodes.len(),
            sys::CU_STREAM_SET_CAPTURE_DEPENDENCIES,
        )
    })
}
