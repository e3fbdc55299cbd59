//! A copy of someone else's graph.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{self, Result};
use graphlaunch_runtime::lock;

use crate::capture::OwnedGraph;
use crate::context::Context;
use crate::graph::Executable;
use crate::sys::{CUgraph, CUstream};

/// A `CUgraph`, copied. The driver does not lock graphs, so the mutexes do.
pub(crate) struct AdoptedGraph {
    context: Arc<Context>,
    pub graph: Mutex<OwnedGraph>,
    /// Made when it is first launched on its own.
    executable: Mutex<Option<Executable>>,
}

impl backend::AdoptedGraph for AdoptedGraph {}

impl AdoptedGraph {
    /// # Safety
    /// `original` must be a live graph of `context`.
    pub unsafe fn new(context: Arc<Context>, original: CUgraph) -> Result<Self> {
        let mut copy = null_mut();
        // SAFETY: the caller vouches for the graph, and the pointer is to a local.
        let copied = context.call("copy the graph", |api| unsafe { (api.cuGraphClone)(&mut copy, original) });
        copied.map_err(|mut error| {
            error.message += "; a graph with conditional or allocation nodes cannot be copied, so capture the code that made it instead";
            error
        })?;
        Ok(Self {
            graph: Mutex::new(OwnedGraph::over(context.clone(), copy)),
            executable: Mutex::default(),
            context,
        })
    }

    /// Launches the graph on a stream that is not being captured.
    ///
    /// # Safety
    /// The stream must be alive, and all that the nodes touch must stay so until they have run.
    pub unsafe fn launch(&self, stream: CUstream) -> Result<()> {
        let executable = &mut *lock(&self.executable);
        let executable = match executable {
            Some(executable) => executable,
            None => executable.insert(Executable::new(self.context.clone(), &lock(&self.graph))?),
        };
        // SAFETY: the caller's promise is passed on.
        unsafe { executable.launch(stream) }
    }
}
