//! What an address is, and memory at addresses of our own choosing.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::captured::{Located, WINDOW};
use graphlaunch_runtime::backend::{Result, Stream as _};

use crate::Gpu;
use crate::context::Context;
use crate::sys;

/// Zeroed device memory in parts of a range of addresses that starts at a multiple of [`WINDOW`].
pub struct Mapping {
    context: Arc<Context>,
    reserved: Range<u64>,
    mapped: Vec<Range<u64>>,
}

impl Mapping {
    /// The address that offsets count from.
    pub fn base(&self) -> u64 {
        self.reserved.start.next_multiple_of(WINDOW)
    }
}

impl Gpu {
    /// What `address` is, unless the driver does not know it.
    pub fn locate(&self, address: u64) -> Option<Located> {
        let (mut ids, mut values) = (
            [
                sys::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                sys::CU_POINTER_ATTRIBUTE_IS_MANAGED,
                sys::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            ],
            [0 as c_int; 3],
        );
        let mut places = values.each_mut().map(|value| (&raw mut *value).cast::<c_void>());
        // SAFETY: there is a 32-bit place for each attribute. An unknown address leaves zeros there.
        let status = self.context.current(|api| unsafe {
            (api.cuPointerGetAttributes)(ids.len() as u32, ids.as_mut_ptr(), places.as_mut_ptr(), address)
        });
        match values {
            _ if status != sys::CUDA_SUCCESS => None,
            [0, ..] => None,
            [_, managed, _] if managed != 0 => Some(Located::Managed),
            [memory, ..] if memory as sys::CUmemorytype == sys::CU_MEMORYTYPE_HOST => Some(Located::Pinned),
            [.., device] if device != self.context.device => Some(Located::OtherDevice),
            _ => {
                let (mut start, mut bytes) = (0, 0);
                // SAFETY: the pointers are to locals.
                let status = self
                    .context
                    .current(|api| unsafe { (api.cuMemGetAddressRange_v2)(&mut start, &mut bytes, address) });
                (status == sys::CUDA_SUCCESS).then_some(Located::Device(start..start + bytes as u64))
            }
        }
    }

    /// Makes memory at these offsets, which are whole [`PAGE`](graphlaunch_ir::captured::PAGE)s, in order and apart.
    pub fn map(&self, parts: &[Range<u64>]) -> Result<Mapping> {
        let (context, mut start) = (&self.context, 0);
        let bytes = parts.last().map_or(0, |last| last.end) + WINDOW;
        // SAFETY: the pointer is to a local.
        context.call_aside("reserve addresses", |api| unsafe {
            (api.cuMemAddressReserve)(&mut start, bytes as usize, 0, 0, 0)
        })?;
        let mut mapping =
            Mapping { context: context.clone(), reserved: start..start + bytes, mapped: Vec::new() };
        let location = sys::CUmemLocation { type_: sys::CU_MEM_LOCATION_TYPE_DEVICE, id: context.device };
        let properties = sys::CUmemAllocationProp {
            type_: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
            location,
            ..Default::default()
        };
        let access = sys::CUmemAccessDesc { location, flags: sys::CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        for part in parts {
            let (address, bytes, mut memory) =
                (mapping.base() + part.start, (part.end - part.start) as usize, 0);
            let doing = &format!("allocate {bytes} bytes");
            // SAFETY: the range is a part of the reservation that nothing else has. The memory lasts as long
            // as it is mapped.
            unsafe {
                context.call_aside(doing, |api| (api.cuMemCreate)(&mut memory, bytes, &properties, 0))?;
                let mapped = context.call_aside(doing, |api| (api.cuMemMap)(address, bytes, 0, memory, 0));
                context.release(|api| (api.cuMemRelease)(memory));
                mapped?;
                mapping.mapped.push(address..address + bytes as u64);
                context.call_aside(doing, |api| (api.cuMemSetAccess)(address, bytes, &access, 1))?;
                context.call_aside("clear memory", |api| {
                    (api.cuMemsetD8Async)(address, 0, bytes, self.transfers.handle.0)
                })?;
            }
            self.transfers.synchronize()?;
        }
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let size = |range: &Range<u64>| (range.end - range.start) as usize;
        // SAFETY: the ranges are ours, and all who queued work on them have waited for that work.
        unsafe {
            self.mapped
                .iter()
                .for_each(|part| self.context.release(|api| (api.cuMemUnmap)(part.start, size(part))));
            self.context.release(|api| (api.cuMemAddressFree)(self.reserved.start, size(&self.reserved)));
        }
    }
}
