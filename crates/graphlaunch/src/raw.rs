//! The raw streams and addresses that the C library is given. None of it is public API.

use std::ffi::c_void;
use std::sync::Mutex;

use graphlaunch_ir::Storage;
use graphlaunch_runtime::backend;

use crate::buffer::{Allocation, Owner};
use crate::{Buffer, Device, Error, Event, Result};

impl Device {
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
}

#[doc(hidden)]
impl Event {
    /// Makes the event stand for the work so far on a `CUstream`.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn record_raw(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.borrow(stream) }?.record(&*self.inner).map_err(Error::backend)
    }

    /// Makes the later work on a `CUstream` wait for the event.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn hold_raw(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.borrow(stream) }?.wait(&*self.inner).map_err(Error::backend)
    }

    /// Unlike a [`Stream`](crate::Stream), the result does not wait when it is dropped.
    unsafe fn borrow(&self, stream: *mut c_void) -> Result<Box<dyn backend::Stream>> {
        // SAFETY: the caller vouches for the stream, and drops the result at once.
        let stream = unsafe { self.device.gpu("a CUDA stream")?.borrow_stream(stream as usize, None) };
        if stream.is_capturing() {
            return Err(Error::input("the stream is being captured, and a run cannot become part of that"));
        }
        Ok(stream)
    }
}

#[doc(hidden)]
impl<T> Buffer<T> {
    /// A buffer of this one's name, type and shape over the device memory at `address`.
    ///
    /// # Safety
    /// That memory must be as long, and be alive whenever it is used.
    pub unsafe fn alike_at(&self, address: u64) -> Result<Self> {
        let own = &self.part.allocation;
        let (name, bytes) = (own.name(), (own.elements() * own.ty.size()) as u64);
        let refuse =
            |cause: String| Err(Error::input(format!("the memory for `{name}` at {address:#x} {cause}")));
        if !address.is_multiple_of(own.ty.size() as u64) {
            return refuse(format!("is not aligned for {}", own.ty));
        }
        let is_reachable = |address: u64| match &own.device.gpu {
            // SAFETY: the device keeps its context alive.
            Some((_, gpu)) => unsafe { graphlaunch_cuda::is_device_memory(gpu.raw_context(), address) }
                .map_err(Error::backend),
            None => Ok(own.device.backend().is_allocated(address)),
        };
        let Some(last) = address.checked_add(bytes.saturating_sub(1)) else {
            return refuse("wraps around".into());
        };
        if bytes > 0 && !(is_reachable(address)? && is_reachable(last)?) {
            let remedy = if own.device.is_simulator() {
                "the simulator has only its own buffers"
            } else {
                "allocate them with cudaMalloc"
            };
            return refuse(format!("is not {bytes} bytes that the device can reach; {remedy}"));
        }
        Ok(Self::over(Allocation {
            device: own.device.clone(),
            ty: own.ty,
            shape: own.shape.clone(),
            storage: if own.storage == Storage::Pinned { Storage::Pinned } else { Storage::Device },
            address,
            name: Mutex::new(name.clone()),
            owner: Owner::Other { _kept: Box::new(()) },
        }))
    }
}
