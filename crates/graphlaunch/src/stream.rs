//! Queues of work, and points in them.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use graphlaunch_runtime::backend;

use crate::closure::check_may_wait;
use crate::{Device, Error, Result};

/// A queue of work on a device. Dropping its last handle waits for that work.
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Queue>);

pub(crate) struct Queue {
    device: Device,
    inner: Arc<dyn backend::Stream>,
    is_borrowed: bool,
    #[cfg(feature = "cudarc")]
    pub cudarc: std::sync::OnceLock<Arc<::cudarc::driver::CudaStream>>,
}

/// A point in a stream or a graph that others can wait for.
#[derive(Clone)]
pub struct Event {
    pub(crate) device: Device,
    pub(crate) inner: Arc<dyn backend::Event>,
}

impl Device {
    /// A new stream, independent of all others.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream::over(self, self.backend().stream().map_err(Error::backend)?, false))
    }

    /// Wraps a `CUstream` or `cudaStream_t` that something else owns.
    ///
    /// # Safety
    /// It must belong to this GPU's primary context, which is the CUDA runtime's, and outlive the
    /// result and every graph that captures on it.
    pub unsafe fn borrow_stream(&self, stream: *mut c_void) -> Result<Stream> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.borrow_stream_of(stream, None) }
    }

    /// # Safety
    /// As for [`Self::borrow_stream`], except that the stream need only live as long as `owner`.
    pub(crate) unsafe fn borrow_stream_of(
        &self,
        stream: *mut c_void,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Result<Stream> {
        // SAFETY: the caller vouches for the stream.
        Ok(Stream::over(
            self,
            unsafe { self.gpu("a CUDA stream")?.borrow_stream(stream as usize, owner) },
            true,
        ))
    }

    /// The GPU of a `CUstream`.
    ///
    /// # Safety
    /// The stream must be alive.
    pub(crate) unsafe fn of_stream(stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller vouches for the stream.
        let (ordinal, context) =
            unsafe { graphlaunch_cuda::stream_owner(stream as usize) }.map_err(Error::backend)?;
        let device = Self::cuda(ordinal)?;
        if device.gpu("a CUDA stream")?.raw_context() != context {
            return Err(Error::input(
                "the stream belongs to a context of its own; use the GPU's primary context, as the CUDA runtime does",
            ));
        }
        Ok(device)
    }

    /// A new event. Until it is first recorded, waiting for it returns at once.
    pub fn event(&self) -> Result<Event> {
        Ok(Event { device: self.clone(), inner: self.backend().event().map_err(Error::backend)?.into() })
    }
}

impl Stream {
    fn over(device: &Device, inner: Box<dyn backend::Stream>, is_borrowed: bool) -> Self {
        Self(Arc::new(Queue {
            device: device.clone(),
            inner: inner.into(),
            is_borrowed,
            #[cfg(feature = "cudarc")]
            cudarc: std::sync::OnceLock::new(),
        }))
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    pub(crate) fn inner(&self) -> &Arc<dyn backend::Stream> {
        &self.0.inner
    }

    /// Whether its owner is capturing it. Our own streams are captured only inside our own calls.
    pub(crate) fn is_captured_by_owner(&self) -> bool {
        self.0.is_borrowed && self.0.inner.is_capturing()
    }

    /// Runs code that queues work which may be captured.
    pub(crate) fn while_queueing<T>(&self, code: impl FnOnce() -> Result<T>) -> Result<T> {
        #[cfg(feature = "cudarc")]
        if let Some(stream) = self.0.cudarc.get() {
            return crate::event_tracking::untracked(stream.context(), code);
        }
        code()
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        check_may_wait("wait for a stream")?;
        self.0.device.context.synchronize(&self.0.inner).map_err(Error::backend)
    }

    /// Makes `event` stand for the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.0.device.check_owns(&event.device, "the event")?;
        self.0.inner.record(&*event.inner).map_err(Error::backend)
    }

    /// Makes later work wait for `event`. In captured code, this is how streams fork and join.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.0.device.check_owns(&event.device, "the event")?;
        self.0.inner.wait(&*event.inner).map_err(Error::backend)
    }

    /// The `CUstream`. A stream of the simulator has none.
    pub fn as_raw(&self) -> Option<*mut c_void> {
        self.0.inner.raw().map(|stream| stream as _)
    }
}

impl Event {
    /// Waits until the point is reached.
    pub fn synchronize(&self) -> Result<()> {
        check_may_wait("wait for an event")?;
        self.inner.synchronize().map_err(Error::backend)
    }

    /// The `CUevent`. An event of the simulator has none.
    pub fn as_raw(&self) -> Option<*mut c_void> {
        self.inner.raw().map(|event| event as _)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Waiting would invalidate a stream capture. A fault is sticky, so the next call on the device reports
        // it.
        if !self.inner.is_capturing() {
            let _ = self.device.context.synchronize(&self.inner);
        }
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream({})", self.0.device)
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Event({})", self.device)
    }
}
