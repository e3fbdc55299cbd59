//! Allocations, and what an address is.

mod mapping;
mod pages;
pub mod transfer;

use std::any::Any;
use std::collections::HashMap;
use std::ffi::{c_uint, c_void};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use graphlaunch_sim::bare::{Attached, Placement};
use graphlaunch_sys::driver::*;

pub use pages::Kind;
use pages::{Pages, Region};

use crate::interface::{ContextId, Out, StreamId};
use crate::work::Work;
use crate::{Driver, Result, complain, require};

/// Memory that work can reach for as long as this lives.
pub struct Allocation {
    pub addresses: Range<u64>,
    kind: Kind,
    context: ContextId,
    _attached: Attached,
}

#[derive(Default)]
pub struct Memory {
    /// What has been allocated and not freed, by its first address.
    pub live: HashMap<u64, Rc<Allocation>>,
    mappings: mapping::Mappings,
}

impl Memory {
    pub fn free_all_of(&mut self, context: ContextId) {
        self.live.retain(|_, allocation| allocation.context != context);
    }
}

pub fn place_variable(bytes: u64) -> Option<Arc<dyn Placement>> {
    Some(Arc::new(Region::new(Pages::storage(bytes, Kind::Device).ok()?, Kind::Device).ok()?))
}

impl Driver {
    /// The memory that holds `address`, unless that is pageable or nothing.
    pub fn region(&self, address: u64) -> Option<Arc<Region>> {
        (self.machine.find(address)? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Memory that the caller cannot free yet.
    pub fn new_allocation(&self, bytes: usize, kind: Kind) -> Result<Rc<Allocation>> {
        self.allocation_in(self.context()?, bytes, kind)
    }

    /// Device memory for the driver's own use. Work may need it on a thread that has no context.
    pub fn own_allocation(&self, bytes: usize) -> Result<Rc<Allocation>> {
        self.allocation_in(ContextId::NULL, bytes, Kind::Device)
    }

    fn allocation_in(&self, context: ContextId, bytes: usize, kind: Kind) -> Result<Rc<Allocation>> {
        require(bytes > 0, CUDA_ERROR_INVALID_VALUE)?;
        let region = Region::new(Pages::rubbish(bytes as u64, kind)?, kind)?;
        let addresses = region.addresses();
        Ok(Rc::new(Allocation { addresses, kind, context, _attached: self.machine.attach(Arc::new(region)) }))
    }

    /// Sets the 32 bits at `address`, which the driver allocated for itself.
    pub fn write_word(&self, address: u64, value: u32) {
        let region = self.region(address).expect("the driver's own memory is live");
        // SAFETY: the region keeps its storage mapped, and the driver allocates whole, aligned words.
        unsafe { region.storage_of(address).cast::<u32>().write(value) }
    }

    /// The bytes of `addresses`, which are those of one live region.
    pub fn read(&self, addresses: Range<u64>) -> Vec<u8> {
        let region = self.region(addresses.start).expect("the driver's own memory is live");
        let length = (addresses.end.min(region.addresses().end) - addresses.start) as usize;
        // SAFETY: the region keeps its storage mapped, and the length is within it.
        unsafe { std::slice::from_raw_parts(region.storage_of(addresses.start), length) }.into()
    }

    fn allocate(&mut self, bytes: usize, kind: Kind) -> Result<u64> {
        self.refuse_if_unsafe_in_capture()?;
        let allocation = self.new_allocation(bytes, kind)?;
        let address = allocation.addresses.start;
        self.memory.live.insert(address, allocation);
        Ok(address)
    }

    fn free(&mut self, address: u64, is_pinned: bool) -> Result {
        self.context()?;
        self.refuse_if_unsafe_in_capture()?;
        if address != 0 {
            let allocation = self.memory.live.get(&address).ok_or(CUDA_ERROR_INVALID_VALUE)?;
            require((allocation.kind == Kind::Pinned) == is_pinned, CUDA_ERROR_INVALID_VALUE)?;
            self.finish_all();
            self.memory.live.remove(&address);
        }
        self.check_fault()
    }

    /// Writes an attribute of `address`. An unknown address has zeros, and gives `false`.
    ///
    /// # Safety
    /// `to` must have room for the attribute's type.
    unsafe fn describe_pointer(
        &self,
        to: *mut c_void,
        attribute: CUpointer_attribute,
        address: u64,
    ) -> Result<bool> {
        let region = self.region(address);
        let (kind, range) =
            region.as_ref().map_or((Kind::Device, 0..0), |found| (found.kind, found.addresses()));
        let (value, bytes): (u64, usize) = match attribute {
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE if kind == Kind::Pinned => (CU_MEMORYTYPE_HOST.into(), 4),
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE => (CU_MEMORYTYPE_DEVICE.into(), 4),
            CU_POINTER_ATTRIBUTE_IS_MANAGED => ((kind == Kind::Managed).into(), 4),
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => (0, 4),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER => (address, 8),
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => (range.start, 8),
            CU_POINTER_ATTRIBUTE_RANGE_SIZE => (range.end - range.start, 8),
            _ => {
                complain(format_args!("pointer attribute {attribute} is not implemented"));
                return Err(CUDA_ERROR_INVALID_VALUE);
            }
        };
        let value = if region.is_some() { value } else { 0 };
        // SAFETY: the caller vouches for the room.
        unsafe { to.cast::<u8>().copy_from(value.to_le_bytes().as_ptr(), bytes) };
        Ok(region.is_some())
    }
}

entry_points!(
    fn cuMemGetInfo_v2(driver: &mut Driver, free: Out<usize>, total: Out<usize>) -> Result {
        driver.context()?;
        free.set_if_wanted(pages::free_device_bytes() as usize);
        total.set_if_wanted(crate::context::MEMORY as usize);
        Ok(())
    }

    fn cuMemAlloc_v2(driver: &mut Driver, address: Out<CUdeviceptr>, bytes: usize) -> Result {
        address.set(driver.allocate(bytes, Kind::Device)?)
    }

    fn cuMemAllocManaged(
        driver: &mut Driver,
        address: Out<CUdeviceptr>,
        bytes: usize,
        _flags: c_uint,
    ) -> Result {
        address.set(driver.allocate(bytes, Kind::Managed)?)
    }

    fn cuMemHostAlloc(
        driver: &mut Driver,
        address: Out<*mut c_void>,
        bytes: usize,
        _flags: c_uint,
    ) -> Result {
        address.set(driver.allocate(bytes, Kind::Pinned)? as _)
    }

    fn cuMemFree_v2(driver: &mut Driver, address: CUdeviceptr) -> Result {
        driver.free(address, false)
    }

    fn cuMemFreeHost(driver: &mut Driver, address: *mut c_void) -> Result {
        driver.free(address as u64, true)
    }

    fn cuMemAllocAsync(
        driver: &mut Driver,
        address: Out<CUdeviceptr>,
        bytes: usize,
        stream: StreamId,
    ) -> Result {
        let stream = driver.stream_for_work(stream)?;
        if bytes == 0 {
            return address.set(0);
        } else if driver.streams[stream].capturing.is_none() {
            return address.set(driver.allocate(bytes, Kind::Device)?);
        }
        let allocation = driver.new_allocation(bytes, Kind::Device)?;
        address.set(allocation.addresses.start)?;
        driver.submit(stream, Work::Allocate(allocation))
    }

    fn cuMemFreeAsync(driver: &mut Driver, address: CUdeviceptr, stream: StreamId) -> Result {
        let stream = driver.stream_for_work(stream)?;
        if address == 0 {
            return Ok(());
        } else if driver.streams[stream].capturing.is_some() {
            return driver.submit(stream, Work::Free(address));
        }
        driver.refuse_if_unsafe_in_capture()?;
        // The queued work keeps the memory reachable until the stream has come this far.
        let allocation = driver.memory.live.remove(&address).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        driver.enqueue(stream, crate::queue::Job::Single(Work::Empty), Vec::new(), vec![allocation]);
        Ok(())
    }

    fn cuMemGetAddressRange_v2(
        driver: &mut Driver,
        start: Out<CUdeviceptr>,
        bytes: Out<usize>,
        address: CUdeviceptr,
    ) -> Result {
        driver.context()?;
        let range = driver.region(address).ok_or(CUDA_ERROR_NOT_FOUND)?.addresses();
        start.set_if_wanted(range.start);
        bytes.set_if_wanted((range.end - range.start) as usize);
        Ok(())
    }

    fn cuPointerGetAttribute(
        driver: &mut Driver,
        value: *mut c_void,
        attribute: CUpointer_attribute,
        address: CUdeviceptr,
    ) -> Result {
        // SAFETY: the caller gives room for the attribute.
        require(unsafe { driver.describe_pointer(value, attribute, address) }?, CUDA_ERROR_INVALID_VALUE)
    }

    fn cuPointerGetAttributes(
        driver: &mut Driver,
        count: c_uint,
        attributes: Out<CUpointer_attribute>,
        values: Out<*mut c_void>,
        address: CUdeviceptr,
    ) -> Result {
        let (attributes, values) = (attributes.as_in(), values.as_in());
        // SAFETY: both lists have this length, and the caller gives room for each attribute.
        unsafe {
            for (attribute, value) in attributes.list(count as usize).iter().zip(values.list(count as usize))
            {
                driver.describe_pointer(*value, *attribute, address)?;
            }
        }
        Ok(())
    }
);
