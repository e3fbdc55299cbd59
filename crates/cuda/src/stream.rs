//! Streams, plain launches and events.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use graphlaunch_runtime::backend::{
    self, BackendError, Callback, Capture, Failure, Launch, Node, PitchedCopy, PitchedFill, Result, Task,
    Work,
};

use crate::adopted::AdoptedGraph;
use crate::api::{Handle, pointer};
use crate::builder::Builder;
use crate::chooser::Chooser;
use crate::context::Context;
use crate::function::{attributes_to_set, with_kernel_params};
use crate::params::copy_params;
use crate::sys::{self, CUevent, CUstream};
use crate::{capture, ours};

pub(crate) struct Stream {
    context: Arc<Context>,
    chooser: Arc<Chooser>,
    pub handle: Handle<CUstream>,
    owner: Owner,
}

enum Owner {
    Ours,
    Other {
        /// What keeps the stream alive, if anything.
        _kept: Option<Box<dyn Any + Send + Sync>>,
    },
}

/// Calls the [`Callback`] at `data`.
pub(crate) unsafe extern "C" fn call_back(data: *mut c_void) {
    // SAFETY: whoever queued the work keeps the callback alive until it has run.
    (unsafe { &*data.cast::<Callback>() }.0)();
}

impl Stream {
    pub fn new(context: Arc<Context>, chooser: Arc<Chooser>) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        context.call_aside("create a stream", |api| unsafe {
            (api.cuStreamCreate)(&mut handle, sys::CU_STREAM_NON_BLOCKING)
        })?;
        Ok(Self { context, chooser, handle: Handle(handle), owner: Owner::Ours })
    }

    pub fn borrowed(
        context: Arc<Context>,
        chooser: Arc<Chooser>,
        handle: CUstream,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        Self { context, chooser, handle: Handle(handle), owner: Owner::Other { _kept: owner } }
    }

    /// # Safety
    /// All that the kernel touches must stay alive until it has run.
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let attributes = attributes_to_set(launch)?;
        with_kernel_params(launch, |kernel| {
            let config = sys::CUlaunchConfig {
                gridDimX: kernel.gridDimX,
                gridDimY: kernel.gridDimY,
                gridDimZ: kernel.gridDimZ,
                blockDimX: kernel.blockDimX,
                blockDimY: kernel.blockDimY,
                blockDimZ: kernel.blockDimZ,
                sharedMemBytes: kernel.sharedMemBytes,
                hStream: self.handle.0,
                attrs: pointer(&attributes).cast_mut(),
                numAttrs: attributes.len() as u32,
                ..Default::default()
            };
            // SAFETY: the parameters match the kernel's, and the caller vouches for the memory.
            self.context.call("launch the kernel", |api| unsafe {
                (api.cuLaunchKernelEx)(&config, kernel.func, kernel.kernelParams, kernel.extra)
            })
        })
    }

    /// # Safety
    /// Both sides must stay alive until it has run.
    unsafe fn copy(&self, copy: &PitchedCopy<u64>) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.context.call("copy", |api| unsafe {
            if copy.is_contiguous() {
                (api.cuMemcpyAsync)(
                    copy.to.address,
                    copy.from.address,
                    copy.extent[0] as usize,
                    self.handle.0,
                )
            } else {
                (api.cuMemcpy3DAsync_v2)(&copy_params(copy), self.handle.0)
            }
        })
    }

    /// # Safety
    /// The memory must stay alive until it has run.
    unsafe fn fill(&self, fill: &PitchedFill<u64>) -> Result<()> {
        let (to, pitch, value, stream) = (fill.to, fill.pitch as usize, fill.value, self.handle.0);
        let [count, rows] = fill.extent.map(|extent| extent as usize);
        // SAFETY: the caller vouches for the memory.
        self.context.call("fill", |api| unsafe {
            match (fill.width, fill.is_contiguous()) {
                (1, true) => (api.cuMemsetD8Async)(to, value as u8, count, stream),
                (2, true) => (api.cuMemsetD16Async)(to, value as u16, count, stream),
                (_, true) => (api.cuMemsetD32Async)(to, value, count, stream),
                (1, false) => (api.cuMemsetD2D8Async)(to, pitch, value as u8, count, rows, stream),
                (2, false) => (api.cuMemsetD2D16Async)(to, pitch, value as u16, count, rows, stream),
                (_, false) => (api.cuMemsetD2D32Async)(to, pitch, value, count, rows, stream),
            }
        })
    }

    /// Makes later work on this stream wait for the work so far on `other`.
    fn follow(&self, other: &Self) -> Result<()> {
        if self.handle.0 == other.handle.0 {
            return Ok(());
        }
        let event = Event::new(self.context.clone())?;
        backend::Stream::record(other, &event).and_then(|()| backend::Stream::wait(self, &event))
    }

    /// Calls captured code, with its stream ordered as if its work were queued on this one.
    fn call_in_order(&self, capture: &Capture) -> Result<()> {
        let own = ours::<Self>(&*capture.stream)?;
        own.follow(self)?;
        let called = self.context.current(|_| (capture.enqueue)());
        called.and(self.follow(own))
    }
}

impl backend::Stream for Stream {
    unsafe fn submit(&self, task: &Task) -> Result<()> {
        let (context, stream) = (&self.context, self.handle.0);
        // SAFETY: the caller vouches for all that the task touches.
        let queued = unsafe {
            match task.work {
                Work::Launch(ref launch) => self.launch(launch),
                Work::Copy(ref copy) => self.copy(copy),
                Work::Fill(ref fill) => self.fill(fill),
                Work::Join => Ok(()),
                // A capture cannot hold the launch of a graph, but it can hold the graph as a child.
                Work::Adopted(_) if self.is_capturing() => self.append(&[Node::new(task.clone(), [])]),
                Work::Adopted(ref adopted) => ours::<AdoptedGraph>(&**adopted)?.launch(stream),
                Work::Callback(ref callback) => context.call("queue a callback", |api| {
                    (api.cuLaunchHostFunc)(stream, Some(call_back), Arc::as_ptr(callback).cast_mut().cast())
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
        Some(self.handle.0 as usize)
    }

    fn is_capturing(&self) -> bool {
        let mut status = 0;
        // SAFETY: the stream is alive, and the pointer is to a local.
        self.context.current(|api| unsafe { (api.cuStreamIsCapturing)(self.handle.0, &mut status) });
        status != sys::CU_STREAM_CAPTURE_STATUS_NONE
    }

    fn append(&self, nodes: &[Node]) -> Result<()> {
        let (graph, frontier) = capture::position(&self.context, self.handle.0)?;
        let mut builder = Builder::new(&self.context, &self.chooser, graph, frontier);
        nodes.iter().try_for_each(|node| builder.add(node, None))?;
        capture::continue_after(&self.context, self.handle.0, &builder.finish()?.1)
    }

    fn append_waiting(&self, task: &Task) -> Result<()> {
        let (graph, frontier) = capture::position(&self.context, self.handle.0)?;
        let node = Builder::new(&self.context, &self.chooser, graph, frontier).add_waiting(task)?;
        capture::continue_after(&self.context, self.handle.0, &[node])
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.context.call_aside("wait for the GPU", |api| unsafe { (api.cuStreamSynchronize)(self.handle.0) })
    }

    fn record(&self, event: &dyn backend::Event) -> Result<()> {
        let event = ours::<Event>(event)?;
        // SAFETY: both handles are alive.
        self.context
            .call("record an event", |api| unsafe { (api.cuEventRecord)(event.handle.0, self.handle.0) })
    }

    fn wait(&self, event: &dyn backend::Event) -> Result<()> {
        let event = ours::<Event>(event)?;
        // SAFETY: both handles are alive.
        self.context.call("wait for an event", |api| unsafe {
            (api.cuStreamWaitEvent)(self.handle.0, event.handle.0, 0)
        })
    }
}

/// Attributes a refusal to `task`, but not a fault, which comes from earlier work.
pub(crate) fn blame(error: backend::BackendError, task: &Task) -> backend::BackendError {
    if error.kind == backend::Failure::Fault { error } else { error.in_task(task) }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if matches!(self.owner, Owner::Ours) {
            // SAFETY: the stream is ours. The driver lets its queued work finish.
            self.context.release(|api| unsafe { (api.cuStreamDestroy_v2)(self.handle.0) });
        }
    }
}

pub(crate) struct Event {
    context: Arc<Context>,
    pub handle: Handle<CUevent>,
}

impl Event {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        context.call_aside("create an event", |api| unsafe {
            (api.cuEventCreate)(&mut handle, sys::CU_EVENT_DISABLE_TIMING)
        })?;
        Ok(Self { context, handle: Handle(handle) })
    }
}

impl backend::Event for Event {
    fn raw(&self) -> Option<usize> {
        Some(self.handle.0 as usize)
    }
    fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.context.call_aside("wait for the GPU", |api| unsafe { (api.cuEventSynchronize)(self.handle.0) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver lets waits on it finish.
        self.context.release(|api| unsafe { (api.cuEventDestroy_v2)(self.handle.0) });
    }
}
