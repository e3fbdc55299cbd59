//! One GPU as a back end, and its memory.

use std::any::Any;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use graphlaunch_runtime::backend::{
    self, Backend, BackendError, Capture, DeviceProfile, Failure, Image, Node, Result, Space, Stream as _,
    captured,
};

use crate::adopted::AdoptedGraph;
use crate::capture::OwnedGraph;
use crate::chooser::Chooser;
use crate::context::Context;
use crate::driver::{device_count, driver};
use crate::function::Function;
use crate::graph::Graph;
use crate::module::Module;
use crate::stream::{Event, Stream};
use crate::{reader, sys};

/// A CUDA device.
pub struct Gpu {
    pub(crate) context: Arc<Context>,
    profile: DeviceProfile,
    /// Host copies use this stream, since the legacy stream would wait for other libraries' work, or invalidate their
    /// stream capture.
    pub(crate) transfers: Stream,
    chooser: Arc<Chooser>,
}

impl Gpu {
    /// Opens the GPU with this number.
    pub fn open(ordinal: usize) -> Result<Self> {
        let (driver, count) = (driver()?, device_count()?);
        if ordinal >= count {
            return Err(BackendError::new(
                Failure::Unavailable,
                format!("there is no GPU {ordinal}: {count} can be seen, numbered from 0"),
            ));
        }
        let (api, doing) = (&driver.api, "query the GPU");
        let (mut device, mut name, mut memory) = (0, [0u8; 256], 0);
        // SAFETY: the pointers are to locals, and the name's length leaves room for its end mark.
        unsafe {
            driver.check((api.cuDeviceGet)(&mut device, ordinal as i32), doing)?;
            driver.check((api.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, device), doing)?;
            driver.check((api.cuDeviceTotalMem_v2)(&mut memory, device), doing)?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            driver
                .check(unsafe { (api.cuDeviceGetAttribute)(&mut value, attribute, device) }, doing)
                .map(|()| value as u32)
        };
        let profile = DeviceProfile {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            simulated: false,
            architecture: 10 * attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            driver_version: Some(driver.version),
            multiprocessors: attribute(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory: memory as u64,
            max_shared_per_block: attribute(sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        };
        let context = Arc::new(Context::retain(driver, device)?);
        let chooser = Arc::new(Chooser::default());
        Ok(Self { transfers: Stream::new(context.clone(), chooser.clone())?, context, profile, chooser })
    }

    /// Wraps a `CUstream` without taking it over.
    ///
    /// # Safety
    /// It must belong to this GPU's primary context, and live as long as `owner`, or else the result.
    pub unsafe fn borrow_stream(
        &self,
        stream: usize,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Box<dyn backend::Stream> {
        Box::new(Stream::borrowed(self.context.clone(), self.chooser.clone(), stream as _, owner))
    }

    /// The `CUcontext`.
    pub fn raw_context(&self) -> usize {
        self.context.handle.0 as usize
    }

    /// The bytes of device memory that no process has allocated.
    pub fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        self.context.call_aside("query the free memory", |api| unsafe {
            (api.cuMemGetInfo_v2)(&mut free, &mut total)
        })?;
        Ok(free)
    }

    /// # Safety
    /// Both ranges must be valid.
    unsafe fn transfer(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        if bytes > 0 {
            // SAFETY: the caller vouches for the ranges, and the copy ends before this returns.
            self.context.call_aside("copy memory", |api| unsafe {
                (api.cuMemcpyAsync)(to, from, bytes, self.transfers.handle.0)
            })?;
        }
        self.transfers.synchronize()
    }
}

impl Backend for Gpu {
    fn profile(&self) -> &DeviceProfile {
        &self.profile
    }

    fn allocate(&self, bytes: usize, space: Space) -> Result<Box<dyn backend::Memory>> {
        let (mut address, size) = (0, bytes.max(1));
        // SAFETY: the pointer is to a local.
        let allocated = self.context.call_aside(&format!("allocate {bytes} bytes"), |api| unsafe {
            match space {
                Space::Device => (api.cuMemAlloc_v2)(&mut address, size),
                Space::Pinned => (api.cuMemHostAlloc)(
                    (&raw mut address).cast(),
                    size,
                    sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP,
                ),
            }
        });
        allocated.map_err(|mut error| {
            match (error.kind, space, self.free_memory()) {
                (Failure::OutOfMemory, Space::Device, Ok(free)) => {
                    error.message += &format!(", with {free} bytes free")
                }
                (Failure::OutOfMemory, Space::Pinned, _) => {
                    error.message = format!("cannot lock {bytes} bytes of host memory")
                }
                _ => {}
            }
            error
        })?;
        let memory = Memory { context: self.context.clone(), address, space };
        // SAFETY: the range is the new allocation.
        self.context.call_aside("clear memory", |api| unsafe {
            (api.cuMemsetD8Async)(address, 0, size, self.transfers.handle.0)
        })?;
        self.transfers.synchronize()?;
        Ok(Box::new(memory))
    }

    unsafe fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the device's range.
        unsafe { self.transfer(into.as_mut_ptr() as u64, address, into.len()) }
    }

    unsafe fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the device's range.
        unsafe { self.transfer(address, from.as_ptr() as u64, from.len()) }
    }

    unsafe fn read_pinned(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: pinned memory is host memory, and the caller vouches for the range.
        unsafe {
            match into.try_into() {
                // One load, since a loop's report is read while the device may be writing it.
                Ok::<&mut [u8; 8], _>(word) if address.is_multiple_of(8) => {
                    *word = AtomicU64::from_ptr(address as _).load(Acquire).to_le_bytes()
                }
                _ => std::ptr::copy_nonoverlapping(address as *const u8, into.as_mut_ptr(), into.len()),
            }
        }
        Ok(())
    }

    unsafe fn write_pinned(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: pinned memory is host memory, and the caller vouches for the range.
        unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), address as *mut u8, from.len()) };
        Ok(())
    }

    fn is_allocated(&self, address: u64) -> bool {
        // SAFETY: the context is this GPU's.
        unsafe { crate::is_device_memory(self.raw_context(), address) }.unwrap_or(false)
    }

    fn read_capture(&self, capture: &Capture) -> Result<captured::Graph> {
        let mut graph = OwnedGraph::new(self.context.clone())?;
        graph.capture(capture, graph.handle.0, &[])?;
        reader::read(&self.context, graph.handle.0)
    }

    unsafe fn borrow(
        &self,
        kernel: &captured::Kernel,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Arc<dyn backend::Function>> {
        Ok(Arc::new(Function::borrowed(self.context.clone(), kernel, owner)))
    }

    unsafe fn adopt(&self, graph: usize) -> Result<Arc<dyn backend::AdoptedGraph>> {
        // SAFETY: the caller vouches for the graph.
        Ok(Arc::new(unsafe { AdoptedGraph::new(self.context.clone(), graph as _) }?))
    }

    fn assemble(&self, ptx: &str) -> Result<Option<Vec<u8>>> {
        crate::module::assemble(&self.context, ptx).map(Some)
    }

    fn load(&self, name: &str, image: Image<'_>) -> Result<Arc<dyn backend::Module>> {
        Ok(Arc::new(Module::load(self.context.clone(), name, image)?))
    }

    fn stream(&self) -> Result<Box<dyn backend::Stream>> {
        Ok(Box::new(Stream::new(self.context.clone(), self.chooser.clone())?))
    }

    fn event(&self) -> Result<Box<dyn backend::Event>> {
        Ok(Box::new(Event::new(self.context.clone())?))
    }

    fn instantiate(&self, nodes: &[Node]) -> Result<Box<dyn backend::Graph>> {
        Ok(Box::new(Graph::instantiate(self.context.clone(), self.chooser.clone(), nodes)?))
    }
}

struct Memory {
    context: Arc<Context>,
    address: u64,
    space: Space,
}

impl backend::Memory for Memory {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and all who queued work on it have waited for that work.
        self.context.release(|api| unsafe {
            match self.space {
                Space::Device => (api.cuMemFree_v2)(self.address),
                Space::Pinned => (api.cuMemFreeHost)(self.address as _),
            }
        });
    }
}
