//! Streams, plain launches and events.

use std::sync::Arc;

use graphlaunch_runtime::backend::{self, Result, Task, Work};

use crate::context::Context;
use crate::module::with_kernel_params;
use crate::ours;
use crate::sys::{EVENT_WITHOUT_TIMING, Handle, NULL, STREAM_NON_BLOCKING};

pub(crate) struct Stream {
    context: Arc<Context>,
    pub handle: Handle,
    owned: bool,
}

/// The `CUstream` of a stream of this back end.
pub fn raw_stream(stream: &dyn backend::Stream) -> Option<usize> {
    ours::<Stream>(stream).ok().map(|stream| stream.handle.0)
}

impl Stream {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let mut handle = NULL;
        // SAFETY: the pointer is to a local.
        context.call_aside("create a stream", |api| unsafe {
            (api.cuStreamCreate)(&mut handle, STREAM_NON_BLOCKING)
        })?;
        Ok(Self { context, handle, owned: true })
    }

    pub fn borrowed(context: Arc<Context>, handle: Handle) -> Self {
        Self { context, handle, owned: false }
    }
}

impl backend::Stream for Stream {
    unsafe fn submit(&self, task: &Task) -> Result<()> {
        let (context, stream) = (&self.context, self.handle);
        let queued = match task.work {
            Work::Launch(ref launch) => with_kernel_params(launch, |kernel| {
                let ([x, y, z], [width, height, depth]) = (kernel.grid, kernel.block);
                // SAFETY: the parameters match the kernel's, and the caller vouches for the memory.
                context.call("launch the kernel", |api| unsafe {
                    (api.cuLaunchKernel)(
                        kernel.function,
                        x,
                        y,
                        z,
                        width,
                        height,
                        depth,
                        kernel.shared,
                        stream,
                        kernel.params,
                        kernel.extra,
                    )
                })
            }),
            // SAFETY: the caller vouches for the memory.
            Work::Copy { from, to, bytes } => {
                context.call("copy", |api| unsafe { (api.cuMemcpyAsync)(to, from, bytes, stream) })
            }
            // SAFETY: the caller vouches for the memory.
            Work::Fill { to, value, width, count } => context.call("fill", |api| unsafe {
                match width {
                    1 => (api.cuMemsetD8Async)(to, value as u8, count, stream),
                    2 => (api.cuMemsetD16Async)(to, value as u16, count, stream),
                    _ => (api.cuMemsetD32Async)(to, value, count, stream),
                }
            }),
        };
        queued.map_err(|error| blame(error, task))
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.context.call_aside("wait for the GPU", |api| unsafe { (api.cuStreamSynchronize)(self.handle) })
    }

    fn record(&self, event: &dyn backend::Event) -> Result<()> {
        let event = ours::<Event>(event)?;
        // SAFETY: both handles are alive.
        self.context.call("record an event", |api| unsafe { (api.cuEventRecord)(event.handle, self.handle) })
    }

    fn wait(&self, event: &dyn backend::Event) -> Result<()> {
        let event = ours::<Event>(event)?;
        // SAFETY: both handles are alive.
        self.context
            .call("wait for an event", |api| unsafe { (api.cuStreamWaitEvent)(self.handle, event.handle, 0) })
    }
}

/// Blames `task` for a refusal, but not for a fault, which stems from earlier work.
pub(crate) fn blame(error: backend::BackendError, task: &Task) -> backend::BackendError {
    if error.kind == backend::Failure::Fault { error } else { error.in_task(task) }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is ours. The driver lets its queued work finish.
            self.context.release(|api| unsafe { (api.cuStreamDestroy_v2)(self.handle) });
        }
    }
}

pub(crate) struct Event {
    context: Arc<Context>,
    pub handle: Handle,
}

impl Event {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let mut handle = NULL;
        // SAFETY: the pointer is to a local.
        context.call_aside("create an event", |api| unsafe {
            (api.cuEventCreate)(&mut handle, EVENT_WITHOUT_TIMING)
        })?;
        Ok(Self { context, handle })
    }
}

impl backend::Event for Event {
    fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.context.call_aside("wait for the GPU", |api| unsafe { (api.cuEventSynchronize)(self.handle) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver lets waits on it finish.
        self.context.release(|api| unsafe { (api.cuEventDestroy_v2)(self.handle) });
    }
}
