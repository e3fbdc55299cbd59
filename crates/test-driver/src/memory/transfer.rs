//! Copies and fills.

use std::ffi::c_void;
use std::ops::Range;

use graphlaunch_sim::bare::Placement;
use graphlaunch_sys::driver::*;

use super::Kind;
use crate::interface::{In, StreamId};
use crate::work::Work;
use crate::{Driver, Result, require};

/// Rows of bytes, in layers.
#[derive(Clone, Copy, PartialEq)]
pub struct Rows {
    start: u64,
    pitch: u64,
    rows_in_layer: u64,
    /// Bytes in a row, rows and layers.
    extent: [u64; 3],
    /// `None` for pageable memory, which the driver does not know.
    pub kind: Option<Kind>,
}

impl Rows {
    pub fn iter(self) -> impl Iterator<Item = Range<u64>> {
        let [width, rows, layers] = self.extent;
        (0..layers * rows).map(move |row| {
            let start = self.start + (row / rows * self.rows_in_layer + row % rows) * self.pitch;
            start..start + width
        })
    }

    /// The address behind the last row, unless there is none or the rows overlap.
    fn end(&self) -> Option<u64> {
        let [width, rows, layers] = self.extent;
        let overlaps =
            (rows > 1 || layers > 1) && self.pitch < width || layers > 1 && self.rows_in_layer < rows;
        let last_row =
            layers.checked_sub(1)?.checked_mul(self.rows_in_layer)?.checked_add(rows.checked_sub(1)?)?;
        let end = last_row.checked_mul(self.pitch)?.checked_add(width)?.checked_add(self.start)?;
        (width > 0 && !overlaps).then_some(end)
    }

    pub fn is_one_row(&self) -> bool {
        self.extent[1..] == [1, 1]
    }
}

#[derive(Clone)]
pub struct Copying {
    pub given: Box<CUDA_MEMCPY3D>,
    pub from: Rows,
    pub to: Rows,
}

impl Copying {
    pub fn is_pageable(&self) -> bool {
        self.from.kind.is_none() || self.to.kind.is_none()
    }
}

#[derive(Clone)]
pub struct Fill {
    pub given: CUDA_MEMSET_NODE_PARAMS,
    pub to: Rows,
}

impl Driver {
    /// Requires `rows` to lie in one allocation, or else in what can only be pageable memory.
    fn locate(&self, rows: Rows, memory_type: CUmemorytype) -> Result<Rows> {
        let (end, region) = (rows.end().ok_or(CUDA_ERROR_INVALID_VALUE)?, self.region(rows.start));
        let is_valid = match (&region, memory_type) {
            (Some(region), CU_MEMORYTYPE_HOST | CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_UNIFIED) => {
                end <= region.addresses().end
            }
            (None, CU_MEMORYTYPE_HOST | CU_MEMORYTYPE_UNIFIED) => rows.start != 0,
            _ => false,
        };
        require(is_valid, CUDA_ERROR_INVALID_VALUE)
            .map(|()| Rows { kind: region.map(|region| region.kind), ..rows })
    }

    pub fn copy_work(&self, given: CUDA_MEMCPY3D) -> Result<Work> {
        let extent = [given.WidthInBytes, given.Height, given.Depth].map(|extent| extent as u64);
        let side = |memory_type, host: *const c_void, device, place: [usize; 5]| {
            let [x, y, z, pitch, rows_in_layer] = place.map(|number| number as u64);
            let base = if memory_type == CU_MEMORYTYPE_HOST { host as u64 } else { device };
            let start = base + x + (y + z * rows_in_layer) * pitch;
            self.locate(Rows { start, pitch, rows_in_layer, extent, kind: None }, memory_type)
        };
        let from = [given.srcXInBytes, given.srcY, given.srcZ, given.srcPitch, given.srcHeight];
        let to = [given.dstXInBytes, given.dstY, given.dstZ, given.dstPitch, given.dstHeight];
        Ok(Work::Copy(Copying {
            from: side(given.srcMemoryType, given.srcHost, given.srcDevice, from)?,
            to: side(given.dstMemoryType, given.dstHost, given.dstDevice, to)?,
            given: Box::new(given),
        }))
    }

    pub fn fill_work(&self, given: CUDA_MEMSET_NODE_PARAMS) -> Result<Work> {
        let (size, pitch) = (u64::from(given.elementSize), given.pitch as u64);
        let is_aligned = given.dst.is_multiple_of(size) && (given.height == 1 || pitch.is_multiple_of(size));
        require(matches!(size, 1 | 2 | 4) && is_aligned, CUDA_ERROR_INVALID_VALUE)?;
        let extent = [size.saturating_mul(given.width as u64), given.height as u64, 1];
        let rows = Rows { start: given.dst, pitch, rows_in_layer: 0, extent, kind: None };
        Ok(Work::Fill(Fill { given, to: self.locate(rows, CU_MEMORYTYPE_DEVICE)? }))
    }

    /// Queues a copy. One with pageable memory is over when this returns, since the caller may reuse that.
    fn copy(&mut self, given: CUDA_MEMCPY3D, stream: StreamId) -> Result {
        let stream = self.stream_for_work(stream)?;
        if [given.WidthInBytes, given.Height, given.Depth].contains(&0) {
            return Ok(());
        }
        let work = self.copy_work(given)?;
        let is_pageable = matches!(&work, Work::Copy(copy) if copy.is_pageable());
        self.submit(stream, work)?;
        if is_pageable && self.streams[stream].capturing.is_none() { self.finish(stream) } else { Ok(()) }
    }

    fn copy_and_wait(&mut self, given: CUDA_MEMCPY3D) -> Result {
        self.copy(given, StreamId::NULL)?;
        let legacy = self.stream_for_work(StreamId::NULL)?;
        self.finish(legacy)
    }

    /// `extent` is in elements, and rows.
    fn fill<T: Into<u32>>(
        &mut self,
        to: u64,
        pitch: usize,
        value: T,
        extent: [usize; 2],
        stream: StreamId,
    ) -> Result {
        let (stream, [width, height]) = (self.stream_for_work(stream)?, extent);
        if extent.contains(&0) {
            return Ok(());
        }
        let (value, size) = (value.into(), size_of::<T>() as u32);
        let given = CUDA_MEMSET_NODE_PARAMS { dst: to, pitch, value, elementSize: size, width, height };
        self.submit(stream, self.fill_work(given)?)
    }
}

/// One side of a copy of one row.
type Side = (CUmemorytype, u64);

fn host(address: *const c_void) -> Side {
    (CU_MEMORYTYPE_HOST, address as u64)
}

fn device(address: u64) -> Side {
    (CU_MEMORYTYPE_DEVICE, address)
}

fn row(to: Side, from: Side, bytes: usize) -> CUDA_MEMCPY3D {
    let mut copy = CUDA_MEMCPY3D { WidthInBytes: bytes, Height: 1, Depth: 1, ..Default::default() };
    let split = |(kind, address): Side| {
        if kind == CU_MEMORYTYPE_HOST { (address as _, 0) } else { (0 as _, address) }
    };
    let (source, target): ((*mut c_void, u64), _) = (split(from), split(to));
    (copy.srcMemoryType, copy.srcHost, copy.srcDevice) = (from.0, source.0, source.1);
    (copy.dstMemoryType, copy.dstHost, copy.dstDevice) = (to.0, target.0, target.1);
    copy
}

fn one_layer(copy: CUDA_MEMCPY2D) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcXInBytes: copy.srcXInBytes,
        srcY: copy.srcY,
        srcMemoryType: copy.srcMemoryType,
        srcHost: copy.srcHost,
        srcDevice: copy.srcDevice,
        srcPitch: copy.srcPitch,
        dstXInBytes: copy.dstXInBytes,
        dstY: copy.dstY,
        dstMemoryType: copy.dstMemoryType,
        dstHost: copy.dstHost,
        dstDevice: copy.dstDevice,
        dstPitch: copy.dstPitch,
        WidthInBytes: copy.WidthInBytes,
        Height: copy.Height,
        Depth: 1,
        ..Default::default()
    }
}

entry_points!(
    fn cuMemcpyAsync(driver: &mut Driver, to: u64, from: u64, bytes: usize, stream: StreamId) -> Result {
        driver.copy(row((CU_MEMORYTYPE_UNIFIED, to), (CU_MEMORYTYPE_UNIFIED, from), bytes), stream)
    }

    fn cuMemcpyHtoDAsync_v2(
        driver: &mut Driver,
        to: u64,
        from: *const c_void,
        bytes: usize,
        stream: StreamId,
    ) -> Result {
        driver.copy(row(device(to), host(from), bytes), stream)
    }

    fn cuMemcpyDtoHAsync_v2(
        driver: &mut Driver,
        to: *mut c_void,
        from: u64,
        bytes: usize,
        stream: StreamId,
    ) -> Result {
        driver.copy(row(host(to), device(from), bytes), stream)
    }

    fn cuMemcpyDtoDAsync_v2(
        driver: &mut Driver,
        to: u64,
        from: u64,
        bytes: usize,
        stream: StreamId,
    ) -> Result {
        driver.copy(row(device(to), device(from), bytes), stream)
    }

    fn cuMemcpy2DAsync_v2(driver: &mut Driver, copy: In<CUDA_MEMCPY2D>, stream: StreamId) -> Result {
        driver.copy(one_layer(copy.get()?), stream)
    }

    fn cuMemcpy3DAsync_v2(driver: &mut Driver, copy: In<CUDA_MEMCPY3D>, stream: StreamId) -> Result {
        driver.copy(copy.get()?, stream)
    }

    fn cuMemcpyHtoD_v2(driver: &mut Driver, to: u64, from: *const c_void, bytes: usize) -> Result {
        driver.copy_and_wait(row(device(to), host(from), bytes))
    }

    fn cuMemcpyDtoH_v2(driver: &mut Driver, to: *mut c_void, from: u64, bytes: usize) -> Result {
        driver.copy_and_wait(row(host(to), device(from), bytes))
    }

    fn cuMemsetD8_v2(driver: &mut Driver, to: u64, value: u8, count: usize) -> Result {
        driver.fill(to, 0, value, [count, 1], StreamId::NULL)
    }

    fn cuMemsetD8Async(driver: &mut Driver, to: u64, value: u8, count: usize, stream: StreamId) -> Result {
        driver.fill(to, 0, value, [count, 1], stream)
    }

    fn cuMemsetD16Async(driver: &mut Driver, to: u64, value: u16, count: usize, stream: StreamId) -> Result {
        driver.fill(to, 0, value, [count, 1], stream)
    }

    fn cuMemsetD32Async(driver: &mut Driver, to: u64, value: u32, count: usize, stream: StreamId) -> Result {
        driver.fill(to, 0, value, [count, 1], stream)
    }

    fn cuMemsetD2D8Async(
        driver: &mut Driver,
        to: u64,
        pitch: usize,
        value: u8,
        width: usize,
        rows: usize,
        stream: StreamId,
    ) -> Result {
        driver.fill(to, pitch, value, [width, rows], stream)
    }

    fn cuMemsetD2D16Async(
        driver: &mut Driver,
        to: u64,
        pitch: usize,
        value: u16,
        width: usize,
        rows: usize,
        stream: StreamId,
    ) -> Result {
        driver.fill(to, pitch, value, [width, rows], stream)
    }

    fn cuMemsetD2D32Async(
        driver: &mut Driver,
        to: u64,
        pitch: usize,
        value: u32,
        width: usize,
        rows: usize,
        stream: StreamId,
    ) -> Result {
        driver.fill(to, pitch, value, [width, rows], stream)
    }
);
