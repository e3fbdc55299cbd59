//! Streams, plain launches and events.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use graphlaunch_runtime::backend::{
    self, BackendError, Callback, Capture, Failure, Launch, Node, Result, Task, Work,
};

use crate::builder::{Builder, Chooser};
use crate::context::Context;
use crate::module::{attributes, with_kernel_params};
use crate::sys::{EVENT_WITHOUT_TIMING, Handle, LaunchConfig, NULL, STREAM_NON_BLOCKING};
use crate::{capture, ours};

pub(crate) struct Stream {
    context: Arc<Context>,
    chooser: Arc<Chooser>,
    pub handle: Handle,
    /// For a stream that is not ours, what keeps it alive, if anything.
    borrowed: Option<Option<Box<dyn Any + Send + Sync>>>,
}

/// Calls the [`Callback`] at `data`.
pub(crate) unsafe extern "C" fn call_back(data: *const c_void) {
    // SAFETY: whoever queued the work keeps the callback alive until it has run.
    (unsafe { &*data.cast::<Callback>() }.0)();
}

impl Stream {
    pub fn new(context: Arc<Context>, chooser: Arc<Chooser>) -> Result<Self> {
        let mut handle = NULL;
        // SAFETY: the pointer is to a local.
        context.call_aside("create a stream", |api| unsafe {
            (api.cuStreamCreate)(&mut handle, STREAM_NON_BLOCKING)
        })?;
        Ok(Self { context, chooser, handle, borrowed: None })
    }

    pub fn borrowed(
        context: Arc<Context>,
        chooser: Arc<Chooser>,
        handle: Handle,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        Self { context, chooser, handle, borrowed: Some(owner) }
    }

    /// # Safety
    /// All that the kernel touches must stay alive until it has run.
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let attributes = attributes(launch);
        with_kernel_params(launch, |kernel| {
            let (grid, block, shared, stream) = (kernel.grid, kernel.block, kernel.shared, self.handle);
            let config = LaunchConfig {
                grid,
                block,
                shared,
                stream,
                attributes: attributes.as_ptr(),
                attribute_count: attributes.len() as u32,
            };
            // SAFETY: the parameters match the kernel's, and the caller vouches for the memory.
            self.context.call("launch the kernel", |api| unsafe {
                (api.cuLaunchKernelEx)(&config, kernel.function, kernel.params, kernel.extra)
            })
        })
    }

    /// Makes later work on this stream wait for the work so far on `other`.
    fn follow(&self, other: &Self) -> Result<()> {
        if self.handle == other.handle {
            return Ok(());
        }
        let event = Event::new(self.context.clone())?;
        backend::Stream::record(other, &event).and_then(|()| backend::Stream::wait(self, &event))
    }

    /// Calls captured code, as if its stream were a stretch of this one.
    fn call_in_order(&self, capture: &Capture) -> Result<()> {
        let own = ours::<Self>(&*capture.stream)?;
        own.follow(self)?;
        let called = self.context.current(|_| (capture.enqueue)());
        called.and(self.follow(own))
    }
}

impl backend::Stream for Stream {
    unsafe fn submit(&self, task: &Task) -> Result<()> {
        let (context, stream) = (&self.context, self.handle);
        // SAFETY: the caller vouches for all that the task touches.
        let queued = unsafe {
            match task.work {
                Work::Launch(ref launch) => self.launch(launch),
                Work::Copy { from, to, bytes } => {
                    context.call("copy", |api| (api.cuMemcpyAsync)(to, from, bytes, stream))
                }
                Work::Fill { to, value, width, count } => context.call("fill", |api| match width {
                    1 => (api.cuMemsetD8Async)(to, value as u8, count, stream),
                    2 => (api.cuMemsetD16Async)(to, value as u16, count, stream),
                    _ => (api.cuMemsetD32Async)(to, value, count, stream),
                }),
                Work::Callback(ref callback) => context.call("queue a callback", |api| {
                    (api.cuLaunchHostFunc)(stream, call_back, Arc::as_ptr(callback).cast())
                }),
                Work::Capture(ref capture) => self.call_in_order(capture),
                Work::Record(ref event) => self.record(&**event),
                Work::Wait(ref event) => self.wait(&**event),
                Work::Conditional { .. } => {
                    Err(BackendError::new(Failure::Driver, "a conditional node needs a graph"))
                }
            }
        };
        queued.map_err(|error| blame(error, task))
    }

    fn raw(&self) -> Option<usize> {
        Some(self.handle.0)
    }

    fn is_capturing(&self) -> bool {
        let mut status = 0;
        // SAFETY: the stream is alive, and the pointer is to a local.
        self.context.current(|api| unsafe { (api.cuStreamIsCapturing)(self.handle, &mut status) });
        status != 0
    }

    fn append(&self, nodes: &[Node]) -> Result<()> {
        let (graph, frontier) = capture::position(&self.context, self.handle)?;
        let mut builder = Builder::new(&self.context, &self.chooser, graph, frontier);
        nodes.iter().try_for_each(|node| builder.add(node, None))?;
        capture::continue_after(&self.context, self.handle, &builder.finish()?.1)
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
        if self.borrowed.is_none() {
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
    fn raw(&self) -> Option<usize> {
        Some(self.handle.0)
    }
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
