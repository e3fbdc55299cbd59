//! Reads what a capture holds.

use std::ffi::CStr;

use graphlaunch_runtime::backend::{BackendError, Failure, RecordedKernel, Recording, Result};

use crate::context::Context;
use crate::module::params;
use crate::sys::{
    CopyShape, CopySide, Handle, KernelParams, MEMORY_HOST, MEMORY_UNIFIED, NULL, POINTER_MEMORY_TYPE,
    node_type,
};

const DOING: &str = "read a captured graph";
/// In a launch's `extra` list, the mark before the packed arguments.
const PACKED_ARGUMENTS: usize = 1;

/// The nodes of `graph` and of its children. A copy that a replay could not repeat is refused.
pub(crate) fn describe(context: &Context, graph: Handle) -> Result<Recording> {
    let (mut count, mut recording) = (0, Recording::default());
    // SAFETY: the graph is alive, and a null list asks for the count alone.
    context.call(DOING, |api| unsafe { (api.cuGraphGetNodes)(graph, std::ptr::null_mut(), &mut count) })?;
    let mut nodes = vec![NULL; count];
    if count > 0 {
        // SAFETY: the list has room for `count` nodes.
        context.call(DOING, |api| unsafe { (api.cuGraphGetNodes)(graph, nodes.as_mut_ptr(), &mut count) })?;
    }
    for node in nodes {
        let mut kind = 0;
        // SAFETY: the node is alive, and the pointer is to a local.
        context.call(DOING, |api| unsafe { (api.cuGraphNodeGetType)(node, &mut kind) })?;
        recording.nodes += 1;
        match kind {
            node_type::KERNEL => recording.kernels.push(kernel(context, node)?),
            node_type::COPY => check_copy(context, node)?,
            node_type::CHILD => {
                let mut child = NULL;
                // SAFETY: the node is a live child node, and the pointer is to a local.
                context
                    .call(DOING, |api| unsafe { (api.cuGraphChildGraphNodeGetGraph)(node, &mut child) })?;
                let inner = describe(context, child)?;
                recording.nodes += inner.nodes;
                recording.kernels.extend(inner.kernels);
            }
            _ => {}
        }
    }
    Ok(recording)
}

fn kernel(context: &Context, node: Handle) -> Result<RecordedKernel> {
    // SAFETY: zeros are valid for every field.
    let (mut launch, mut name) = (unsafe { std::mem::zeroed::<KernelParams>() }, std::ptr::null());
    // SAFETY: the node is a live kernel node, and the pointers are to locals.
    let symbol = unsafe {
        context.call(DOING, |api| (api.cuGraphKernelNodeGetParams_v2)(node, &mut launch))?;
        if launch.function == NULL {
            context.call(DOING, |api| (api.cuKernelGetFunction)(&mut launch.function, launch.kernel))?;
        }
        context.call(DOING, |api| (api.cuFuncGetName)(&mut name, launch.function))?;
        CStr::from_ptr(name).to_string_lossy().into()
    };
    // SAFETY: the node holds its arguments either one by one or packed, each of the size that the kernel states.
    let argument = |(position, place): (usize, std::ops::Range<usize>)| unsafe {
        let start = if launch.params.is_null() {
            packed(&launch)?.add(place.start)
        } else {
            (*launch.params.add(position)).cast()
        };
        Some(std::slice::from_raw_parts(start, place.len()).to_vec())
    };
    let arguments = params(context, launch.function).into_iter().enumerate().filter_map(argument).collect();
    Ok(RecordedKernel { symbol, shape: [launch.grid, launch.block], arguments })
}

/// # Safety
/// `launch.extra` must be null, or a list of marks and values that ends with null.
unsafe fn packed(launch: &KernelParams) -> Option<*const u8> {
    let mut entry = launch.extra;
    // SAFETY: the walk stops at the list's end.
    unsafe {
        while !entry.is_null() && !(*entry).is_null() {
            if *entry as usize == PACKED_ARGUMENTS {
                return Some((*entry.add(1)).cast());
            }
            entry = entry.add(2);
        }
    }
    None
}

fn check_copy(context: &Context, node: Handle) -> Result<()> {
    let mut copy = CopyShape::default();
    // SAFETY: the node is a live copy node, and the pointer is to a local.
    context.call(DOING, |api| unsafe { (api.cuGraphMemcpyNodeGetParams)(node, &mut copy) })?;
    let is_pageable = |side: &CopySide| {
        let address = match side.memory_type {
            MEMORY_HOST => side.host as u64,
            MEMORY_UNIFIED => side.device,
            _ => return false,
        };
        let mut kind = 0;
        // SAFETY: the pointer is to a local. The call fails for memory that the driver does not know.
        context.current(|api| unsafe { (api.cuPointerGetAttribute)(&mut kind, POINTER_MEMORY_TYPE, address) })
            != 0
    };
    if is_pageable(&copy.from) || is_pageable(&copy.to) {
        let message = "the code copies to or from ordinary host memory, which every replay would use again, long after it is gone. \
                       To copy now, write the buffer before recording; to copy on every run, use a pinned buffer";
        return Err(BackendError::new(Failure::Foreign, message));
    }
    Ok(())
}
