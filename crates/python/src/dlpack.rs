//! Reads what a DLPack capsule describes.

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::input;

const READ_ONLY: u64 = 1;

#[repr(C)]
struct Tensor {
    data: usize,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: usize,
    deleter: usize,
    flags: u64,
    tensor: Tensor,
}

#[derive(IntoPyObject)]
pub(crate) struct Description {
    address: u64,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: Vec<i64>,
    /// In elements.
    strides: Option<Vec<i64>>,
    read_only: bool,
}

/// The capsule is left unconsumed, so it keeps the memory alive for as long as it lives itself.
#[pyfunction]
pub(crate) fn read_dlpack(capsule: &Bound<'_, PyCapsule>) -> PyResult<Description> {
    // SAFETY: the protocol fixes what a capsule of each name points to, and the capsule is alive.
    unsafe {
        let (tensor, flags) = match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) if *pointer.cast::<u32>().as_ref() != 1 => {
                return Err(input(capsule.py(), "the array speaks a newer DLPack than version 1"));
            }
            Ok(pointer) => {
                let versioned = pointer.cast::<Versioned>().as_ref();
                (&versioned.tensor, versioned.flags)
            }
            Err(_) => (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), 0),
        };
        let list = |start: *const i64| {
            (!start.is_null())
                .then(|| std::slice::from_raw_parts(start, tensor.rank.max(0) as usize).to_vec())
        };
        Ok(Description {
            address: tensor.data as u64 + tensor.byte_offset,
            code: tensor.code,
            bits: tensor.bits,
            lanes: tensor.lanes,
            shape: list(tensor.shape).unwrap_or_default(),
            strides: list(tensor.strides),
            read_only: flags & READ_ONLY != 0,
        })
    }
}
