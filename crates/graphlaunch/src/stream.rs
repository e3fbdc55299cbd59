//! Queues of work.

use std::ffi::c_void;
use std::sync::Arc;

use graphlaunch_runtime::backend;

use crate::{Device, Error, Result};

/// A queue of work on a device. Dropping it waits for that work.
pub struct Stream {
    pub(crate) device: Device,
    pub(crate) inner: Arc<dyn backend::Stream>,
}

impl Device {
    /// A new stream, independent of all others.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream { device: self.clone(), inner: self.backend().stream().map_err(Error::backend)?.into() })
    }

    /// Wraps a `CUstream` or `cudaStream_t` that something else owns.
    ///
    /// # Safety
    /// It must belong to this GPU's primary context, which is the CUDA runtime's, and outlive the result.
    pub unsafe fn borrow_stream(&self, stream: *mut c_void) -> Result<Stream> {
        let (_, gpu) =
            self.gpu.as_ref().ok_or_else(|| Error::input("the simulator cannot use a CUDA stream"))?;
        // SAFETY: the caller vouches for the stream.
        Ok(Stream { device: self.clone(), inner: unsafe { gpu.borrow_stream(stream as usize) }.into() })
    }
}

impl Stream {
    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        self.device.context.synchronize(&self.inner).map_err(Error::backend)
    }

    /// The `CUstream`. A stream of the simulator has none.
    pub fn as_raw(&self) -> Option<*mut c_void> {
        graphlaunch_cuda::raw_stream(&*self.inner).map(|stream| stream as _)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A fault is sticky, so the next call on the device reports it.
        let _ = self.synchronize();
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream({})", self.device)
    }
}
