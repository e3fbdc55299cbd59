//! Captures batches of someone else's steps, and runs each by updating an executable of its form.

use std::ffi::{c_char, c_uint};
use std::ptr::null_mut;
use std::sync::Arc;

use graphlaunch_runtime::backend::Result;

use crate::capture::OwnedGraph;
use crate::context::Context;
use crate::gpu::Gpu;
use crate::graph::Executable;
use crate::reader::{self, Outline};
use crate::sys::{self, CUDA_SUCCESS, CUresult, CUstream};

/// The most that the driver's log holds.
const LOG_BYTES: usize = 25_600;
/// The handle of each thread's own default stream.
const PER_THREAD: usize = 2;

/// A stream of someone else's, on the thread that queues work on it.
pub struct BatchStream {
    context: Arc<Context>,
    stream: CUstream,
}

/// What some steps queued.
pub struct CapturedBatch {
    graph: OwnedGraph,
    /// Its number of nodes.
    pub nodes: usize,
    /// Equal for batches with the same kinds of nodes and the same clusters, which some drivers would fail to update
    /// without a word. None if it has nodes that are not safe to update, such as allocations.
    pub form: Option<u64>,
    /// Whether it copies to or from ordinary host memory.
    pub uses_pageable_memory: bool,
}

/// A batch that is ready to launch.
pub struct BatchGraph(Executable);

/// A capture that is open. Dropping it drops what it holds.
pub struct OpenCapture<'a> {
    of: &'a BatchStream,
    /// Where the driver's log ended when it began.
    log_position: Option<c_uint>,
}

/// Why a capture failed.
pub enum Uncapturable {
    /// Another stream was made to wait for this one, and this one did not wait for it in turn.
    Unjoined,
    /// A call was made that a graph cannot hold. Drivers from CUDA 12.9 on say which.
    Call(Option<String>),
}

impl BatchStream {
    /// # Safety
    /// The stream must be of this GPU's primary context, and outlive the result.
    pub unsafe fn new(gpu: &Gpu, stream: usize) -> Self {
        Self { context: gpu.context.clone(), stream: stream as _ }
    }

    /// Begins a capture that holds only this thread to its rules.
    pub fn begin(&self) -> Result<OpenCapture<'_>> {
        let mut position = 0;
        // SAFETY: the pointer is to a local, and the flags must be 0.
        let has_log = self
            .context
            .driver
            .log
            .is_some_and(|log| unsafe { (log.current)(&mut position, 0) } == CUDA_SUCCESS);
        // SAFETY: the stream is alive.
        self.context.call("begin a capture", |api| unsafe {
            (api.cuStreamBeginCapture_v2)(self.stream, sys::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        })?;
        Ok(OpenCapture { of: self, log_position: has_log.then_some(position) })
    }

    /// Makes a new executable.
    pub fn instantiate(&self, batch: &CapturedBatch) -> Result<BatchGraph> {
        Executable::new(self.context.clone(), &batch.graph).map(BatchGraph)
    }

    /// Gives `graph` the work of `batch`, and says whether the driver could.
    pub fn update(&self, graph: &mut BatchGraph, batch: &CapturedBatch) -> bool {
        let mut info = sys::CUgraphExecUpdateResultInfo::default();
        // SAFETY: both graphs are alive, and the pointer is to a local.
        let update = |api: &crate::api::Api| unsafe {
            (api.cuGraphExecUpdate_v2)(graph.0.handle.0, batch.graph.handle.0, &mut info)
        };
        self.context.call_aside("update a graph", update).is_ok()
    }

    /// # Safety
    /// All that the graph's nodes touch must stay alive until they have run.
    pub unsafe fn launch(&self, graph: &mut BatchGraph) -> Result<()> {
        // SAFETY: the stream is alive, and the caller vouches for the rest.
        unsafe { graph.0.launch(self.stream) }
    }

    /// Waits for the stream, and gives the 32 bits at `address` as its work left them.
    ///
    /// # Safety
    /// They must be live memory that the GPU can reach.
    pub unsafe fn read_flag(&self, address: u64) -> Result<u32> {
        let mut flag = 0u32;
        let to = &raw mut flag as u64;
        // SAFETY: the caller vouches for the source, and the wait comes before the local ends.
        unsafe {
            self.context.call("read the flag", |api| (api.cuMemcpyAsync)(to, address, 4, self.stream))?;
            self.context.call("wait for a step", |api| (api.cuStreamSynchronize)(self.stream))?;
        }
        Ok(flag)
    }
}

impl OpenCapture<'_> {
    /// Whether it can still become a graph.
    pub fn is_valid(&self) -> bool {
        let mut status = sys::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, and the pointer is to a local.
        let mut ask =
            |api: &crate::api::Api| unsafe { (api.cuStreamIsCapturing)(self.of.stream, &mut status) };
        // This is asked after each step, and only a default stream needs its context to be current.
        if self.of.stream as usize == PER_THREAD {
            self.of.context.current(ask);
        } else {
            ask(&self.of.context.driver.api);
        }
        status == sys::CU_STREAM_CAPTURE_STATUS_ACTIVE
    }

    fn finish(&self) -> (CUresult, OwnedGraph) {
        let (context, mut graph) = (&self.of.context, null_mut());
        // SAFETY: this thread began the capture. Ending it, even an invalidated one, frees all its streams.
        let status = context.current(|api| unsafe { (api.cuStreamEndCapture)(self.of.stream, &mut graph) });
        (status, OwnedGraph::over(context.clone(), if status == CUDA_SUCCESS { graph } else { null_mut() }))
    }

    /// Ends it. The outer error is the driver's, and the inner one the steps' own.
    pub fn end(self) -> Result<std::result::Result<CapturedBatch, Uncapturable>> {
        let this = std::mem::ManuallyDrop::new(self);
        let graph = match this.finish() {
            (CUDA_SUCCESS, graph) => graph,
            (sys::CUDA_ERROR_STREAM_CAPTURE_UNJOINED, _) => return Ok(Err(Uncapturable::Unjoined)),
            _ => return Ok(Err(Uncapturable::Call(this.call_at_fault()))),
        };
        let Outline { nodes, form, is_updatable, uses_pageable_memory } =
            reader::outline(&this.of.context, graph.handle.0)?;
        Ok(Ok(CapturedBatch { graph, nodes, form: is_updatable.then_some(form), uses_pageable_memory }))
    }

    fn call_at_fault(&self) -> Option<String> {
        let (log, mut position) = self.of.context.driver.log.zip(self.log_position)?;
        let (mut text, mut length) = (vec![0u8; LOG_BYTES], LOG_BYTES);
        // SAFETY: the buffer has this length, the other pointers are to locals, and the flags must be 0.
        let status = unsafe { (log.dump)(&mut position, text.as_mut_ptr().cast::<c_char>(), &mut length, 0) };
        first_refused_call(&String::from_utf8_lossy(text.get(..length).filter(|_| status == CUDA_SUCCESS)?))
    }
}

impl Drop for OpenCapture<'_> {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The function in the first line of the driver's log that tells of a broken rule of capture.
fn first_refused_call(log: &str) -> Option<String> {
    let is_function =
        |word: &&str| word.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let lines = log.lines().filter(|line| line.to_lowercase().contains("captur"));
    let first =
        lines.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric())).find(is_function)?;
    (first != "cuStreamEndCapture").then(|| first.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_call_at_fault_is_the_first_that_broke_a_rule_of_capture() {
        let line = |error, call| {
            format!("[10:20:30.400][77][CUDA][E] Returning 1 (CUDA_ERROR_{error}) from {call}\n")
        };
        let end = line("STREAM_CAPTURE_INVALIDATED", "cuStreamEndCapture");
        let log = line("INVALID_VALUE", "cuFuncGetName")
            + &line("STREAM_CAPTURE_UNSUPPORTED", "cuMemAlloc_v2")
            + &end;
        assert_eq!(first_refused_call(&log).as_deref(), Some("cuMemAlloc"));
        assert_eq!(first_refused_call(&end), None);
    }
}
