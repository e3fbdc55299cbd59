//! The raw streams and addresses that the fronts are given.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Mutex;

use graphlaunch_ir::Storage;
use graphlaunch_runtime::backend;

use crate::buffer::{Allocation, Owner};
use crate::{Buffer, Device, ElementType, Error, Event, Kernel, Result, Stream, Untyped};

/// For a stream or memory that another language owns.
pub trait DeviceExt {
    /// As [`Device::borrow_stream`], and keeps `owner` as long as the result.
    ///
    /// # Safety
    /// The same, except that the stream need only live as long as `owner`.
    unsafe fn borrow_stream_of(
        &self,
        stream: *mut c_void,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Stream>;

    /// A buffer over the device memory at `address`, if the device can reach that.
    ///
    /// # Safety
    /// That memory must be as long, and be alive whenever it is used.
    unsafe fn borrow_of(
        &self,
        name: &str,
        address: u64,
        ty: ElementType,
        shape: Vec<usize>,
    ) -> Result<Buffer<Untyped>>;
}

impl DeviceExt for Device {
    unsafe fn borrow_stream_of(
        &self,
        stream: *mut c_void,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Stream> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.borrow_stream_of(stream, Some(owner)) }
    }

    unsafe fn borrow_of(
        &self,
        name: &str,
        address: u64,
        ty: ElementType,
        shape: Vec<usize>,
    ) -> Result<Buffer<Untyped>> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.allocate(name, ty.scalar(), shape, Storage::Temporary)?.alike_at(address) }
    }
}

/// Launches for code that the Python package generates.
pub trait StreamExt {
    /// Queues a kernel whose parameters are all pointers. In a capture it gets relaxed edges, if it has a twin.
    ///
    /// # Safety
    /// The kernel, and all that it touches through `addresses`, must stay alive for as long as it can run.
    unsafe fn launch_raw(&self, kernel: &Kernel, blocks: u32, threads: u32, addresses: &[u64]) -> Result<()>;
}

impl StreamExt for Stream {
    unsafe fn launch_raw(&self, kernel: &Kernel, blocks: u32, threads: u32, addresses: &[u64]) -> Result<()> {
        let (stream, loaded) = (self.inner(), &kernel.code.loaded);
        let arguments: Vec<u8> = addresses.iter().flat_map(|address| address.to_le_bytes()).collect();
        if loaded.function.info().params.last().map_or(0, |last| last.end) != arguments.len() {
            return Err(Error::input(format!(
                "{} does not take {} pointers",
                kernel.name(),
                addresses.len()
            )));
        }
        let twin = loaded.twin.as_ref().filter(|_| stream.is_capturing());
        let function = twin.unwrap_or(&loaded.function).clone();
        let launch = backend::Launch::new(function, [blocks, 1, 1], [threads, 1, 1], arguments);
        let task = backend::Task::new(backend::Work::Launch(launch), kernel.name());
        // SAFETY: the caller vouches for the kernel and the memory.
        if twin.is_some() { stream.append_waiting(&task) } else { unsafe { stream.submit(&task) } }
            .map_err(Error::backend)
    }
}

/// Ordering against a stream that is known only for the length of a call.
pub trait EventExt {
    /// Makes the event stand for the work so far on a `CUstream`.
    ///
    /// # Safety
    /// The stream must be alive.
    unsafe fn record_raw(&self, stream: *mut c_void) -> Result<()>;

    /// Makes the later work on a `CUstream` wait for the event.
    ///
    /// # Safety
    /// The stream must be alive.
    unsafe fn hold_raw(&self, stream: *mut c_void) -> Result<()>;
}

impl EventExt for Event {
    unsafe fn record_raw(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { borrow(&self.device, stream) }?.record(&*self.inner).map_err(Error::backend)
    }

    unsafe fn hold_raw(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { borrow(&self.device, stream) }?.wait(&*self.inner).map_err(Error::backend)
    }
}

/// Unlike a [`Stream`], the result does not wait when it is dropped.
unsafe fn borrow(device: &Device, stream: *mut c_void) -> Result<Box<dyn backend::Stream>> {
    // SAFETY: the caller vouches for the stream, and drops the result at once.
    let stream = unsafe { device.gpu("a CUDA stream")?.borrow_stream(stream as usize, None) };
    if stream.is_capturing() {
        return Err(Error::input("the stream is being captured, and a run cannot become part of that"));
    }
    Ok(stream)
}

/// For memory that the caller allocated.
pub trait BufferExt: Sized {
    /// A buffer of this one's name, type and shape over the device memory at `address`.
    ///
    /// # Safety
    /// That memory must be as long, and be alive whenever it is used.
    unsafe fn alike_at(&self, address: u64) -> Result<Self>;

    /// This borrowed buffer as a view of the `bytes` bytes at `base`, all of which a kernel may reach from it.
    ///
    /// # Safety
    /// That memory must be alive as long as this buffer.
    unsafe fn inside(&self, base: u64, bytes: usize) -> Result<Self>;
}

impl<T> BufferExt for Buffer<T> {
    unsafe fn inside(&self, base: u64, bytes: usize) -> Result<Self> {
        let own = &self.part.allocation;
        let (name, range) = (own.name(), own.describe().range());
        if range.start < base || range.end - base > bytes as u64 {
            return Err(Error::input(format!("`{name}` is not inside its storage")));
        }
        // SAFETY: the caller vouches that this buffer, which is kept, keeps the memory alive.
        let storage =
            unsafe { own.device.borrow::<u8>(base, bytes, own.clone()) }?.named("the storage of a view");
        Ok(Self::over(storage.part.allocation.alias(&name, range.start - base, own.ty, own.shape.clone())))
    }

    unsafe fn alike_at(&self, address: u64) -> Result<Self> {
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
            enclosing: None,
        }))
    }
}
