//! One GPU as a back end, and its memory.

use std::ffi::CStr;
use std::sync::Arc;

use graphlaunch_runtime::backend::{
    self, Backend, BackendError, DeviceProfile, Failure, Image, Node, Result, Space, Stream as _,
};

use crate::context::Context;
use crate::driver::{device_count, driver};
use crate::graph::Graph;
use crate::module::Module;
use crate::stream::{Event, Stream};
use crate::sys::{HOST_PORTABLE_AND_MAPPED, Handle, device_attribute};

/// A CUDA device.
pub struct Gpu {
    context: Arc<Context>,
    profile: DeviceProfile,
    /// Host copies go here, since the legacy stream would wait for, or ruin, other people's work.
    transfers: Stream,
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
            architecture: 10 * attribute(device_attribute::CAPABILITY_MAJOR)?
                + attribute(device_attribute::CAPABILITY_MINOR)?,
            driver_version: Some(driver.version),
            multiprocessors: attribute(device_attribute::MULTIPROCESSORS)?,
            memory: memory as u64,
            max_shared_per_block: attribute(device_attribute::MAX_SHARED_PER_BLOCK_OPT_IN)?,
        };
        let context = Arc::new(Context::retain(driver, device)?);
        Ok(Self { transfers: Stream::new(context.clone())?, context, profile })
    }

    /// Wraps a `CUstream` without taking it over.
    ///
    /// # Safety
    /// It must belong to this GPU's primary context, and outlive the result.
    pub unsafe fn borrow_stream(&self, stream: usize) -> Box<dyn backend::Stream> {
        Box::new(Stream::borrowed(self.context.clone(), Handle(stream)))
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
                (api.cuMemcpyAsync)(to, from, bytes, self.transfers.handle)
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
                Space::Pinned => (api.cuMemHostAlloc)(&mut address, size, HOST_PORTABLE_AND_MAPPED),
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
            (api.cuMemsetD8Async)(address, 0, size, self.transfers.handle)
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

    fn load(&self, name: &str, image: Image<'_>) -> Result<Arc<dyn backend::Module>> {
        Ok(Arc::new(Module::load(self.context.clone(), name, image)?))
    }

    fn stream(&self) -> Result<Box<dyn backend::Stream>> {
        Ok(Box::new(Stream::new(self.context.clone())?))
    }

    fn event(&self) -> Result<Box<dyn backend::Event>> {
        Ok(Box::new(Event::new(self.context.clone())?))
    }

    fn instantiate(&self, nodes: &[Node]) -> Result<Box<dyn backend::Graph>> {
        Ok(Box::new(Graph::instantiate(self.context.clone(), nodes)?))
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
                Space::Pinned => (api.cuMemFreeHost)(self.address),
            }
        });
    }
}
