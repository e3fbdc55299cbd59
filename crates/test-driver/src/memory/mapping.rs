//! Virtual memory management: reserved addresses, physical memory, and mappings of the one to the other.

use std::collections::BTreeMap;
use std::sync::Arc;

use graphlaunch_sim::bare::{Attached, Placement};
use graphlaunch_sys::driver::*;

use super::pages::{Kind, Pages, Region};
use crate::interface::{In, Out, PhysicalId, Table};
use crate::{Driver, Result, require};

const GRANULARITY: u64 = 2 << 20;

#[derive(Default)]
pub struct Mappings {
    /// By first address, with the size that was asked for.
    reserved: BTreeMap<u64, (u64, Arc<Pages>)>,
    physical: Table<PhysicalId, Arc<Pages>>,
    /// By first address. Work can reach a mapping only once it has been given access.
    mapped: BTreeMap<u64, (Arc<Region>, Option<Attached>)>,
}

impl Mappings {
    fn overlaps(&self, start: u64, bytes: u64) -> bool {
        self.mapped
            .range(..start + bytes)
            .next_back()
            .is_some_and(|(_, (last, _))| last.addresses().end > start)
    }

    /// The first addresses of the mappings that make up exactly this range.
    fn whole(&self, start: u64, bytes: usize) -> Result<Vec<u64>> {
        let (mut starts, mut next, end) = (Vec::new(), start, start.saturating_add(bytes as u64));
        while next < end {
            starts.push(next);
            next = self.mapped.get(&next).ok_or(CUDA_ERROR_INVALID_VALUE)?.0.addresses().end;
        }
        require(next == end && bytes > 0, CUDA_ERROR_INVALID_VALUE).map(|()| starts)
    }
}

fn in_granules(bytes: usize) -> Result<u64> {
    let bytes = bytes as u64;
    require(bytes > 0 && bytes.is_multiple_of(GRANULARITY), CUDA_ERROR_INVALID_VALUE).map(|()| bytes)
}

fn check_location(location: CUmemLocation) -> Result {
    require(location.type_ == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_INVALID_VALUE)?;
    require(location.id == 0, CUDA_ERROR_INVALID_DEVICE)
}

entry_points!(
    fn cuMemGetAllocationGranularity(
        _: &mut Driver,
        granularity: Out<usize>,
        properties: In<CUmemAllocationProp>,
        _option: CUmemAllocationGranularity_flags,
    ) -> Result {
        check_location(properties.get()?.location).and_then(|()| granularity.set(GRANULARITY as usize))
    }

    fn cuMemAddressReserve(
        driver: &mut Driver,
        address: Out<CUdeviceptr>,
        bytes: usize,
        alignment: usize,
        _hint: CUdeviceptr,
        flags: u64,
    ) -> Result {
        let (bytes, alignment) = (in_granules(bytes)?, GRANULARITY.max(alignment as u64));
        require(flags == 0 && alignment.is_power_of_two(), CUDA_ERROR_INVALID_VALUE)?;
        let pages = Pages::reserve(bytes.saturating_add(alignment))?;
        let start = pages.addresses.start.next_multiple_of(alignment);
        driver.memory.mappings.reserved.insert(start, (bytes, Arc::new(pages)));
        address.set(start)
    }

    fn cuMemAddressFree(driver: &mut Driver, address: CUdeviceptr, bytes: usize) -> Result {
        let (mappings, bytes) = (&mut driver.memory.mappings, bytes as u64);
        let is_whole = mappings.reserved.get(&address).is_some_and(|(size, _)| *size == bytes);
        require(is_whole && !mappings.overlaps(address, bytes), CUDA_ERROR_INVALID_VALUE)?;
        mappings.reserved.remove(&address);
        Ok(())
    }

    fn cuMemCreate(
        driver: &mut Driver,
        handle: Out<PhysicalId>,
        bytes: usize,
        properties: In<CUmemAllocationProp>,
        flags: u64,
    ) -> Result {
        let properties = properties.get()?;
        check_location(properties.location)?;
        require(flags == 0 && properties.type_ == CU_MEM_ALLOCATION_TYPE_PINNED, CUDA_ERROR_INVALID_VALUE)?;
        let pages = Pages::rubbish(in_granules(bytes)?, Kind::Device)?;
        handle.set(driver.memory.mappings.physical.add(Arc::new(pages)))
    }

    fn cuMemRelease(driver: &mut Driver, handle: PhysicalId) -> Result {
        driver.memory.mappings.physical.remove(handle).map(drop)
    }

    fn cuMemMap(
        driver: &mut Driver,
        address: CUdeviceptr,
        bytes: usize,
        offset: usize,
        handle: PhysicalId,
        flags: u64,
    ) -> Result {
        let (mappings, bytes) = (&mut driver.memory.mappings, in_granules(bytes)?);
        let storage = mappings.physical.get(handle)?.clone();
        require(offset == 0 && bytes == storage.length(), CUDA_ERROR_NOT_SUPPORTED)?;
        let (start, (size, reservation)) =
            mappings.reserved.range(..=address).next_back().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        let fits = address.is_multiple_of(GRANULARITY) && address.saturating_add(bytes) <= start + size;
        require(flags == 0 && fits && !mappings.overlaps(address, bytes), CUDA_ERROR_INVALID_VALUE)?;
        mappings
            .mapped
            .insert(address, (Arc::new(Region::mapped(address, reservation.clone(), storage)), None));
        Ok(())
    }

    fn cuMemSetAccess(
        driver: &mut Driver,
        address: CUdeviceptr,
        bytes: usize,
        access: In<CUmemAccessDesc>,
        count: usize,
    ) -> Result {
        let (mappings, access) = (&mut driver.memory.mappings, access.get()?);
        check_location(access.location)?;
        require(count == 1 && access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_NOT_SUPPORTED)?;
        for start in mappings.whole(address, bytes)? {
            let (region, attached) = mappings.mapped.get_mut(&start).expect("it was just found");
            attached.get_or_insert_with(|| driver.machine.attach(region.clone()));
        }
        Ok(())
    }

    fn cuMemUnmap(driver: &mut Driver, address: CUdeviceptr, bytes: usize) -> Result {
        // This waits for nothing, so queued work that still needs the memory faults.
        let mappings = &mut driver.memory.mappings;
        mappings.whole(address, bytes)?.iter().for_each(|start| drop(mappings.mapped.remove(start)));
        Ok(())
    }
);
