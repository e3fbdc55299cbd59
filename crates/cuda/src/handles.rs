//! Asks the driver about handles and addresses that came from someone else.

use std::ptr::null_mut;

use graphlaunch_runtime::backend::Result;

use crate::driver::driver;
use crate::sys::CU_POINTER_ATTRIBUTE_DEVICE_POINTER;

/// The number of the GPU that a `CUstream` belongs to, and its `CUcontext`.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn stream_owner(stream: usize) -> Result<(usize, usize)> {
    let (driver, doing) = (driver()?, "find the stream's GPU");
    let (api, mut context, mut popped, mut device) = (&driver.api, null_mut(), null_mut(), 0);
    // SAFETY: the caller vouches for the stream, the pointers are to locals, and the push is undone.
    unsafe {
        driver.check((api.cuStreamGetCtx)(stream as _, &mut context), doing)?;
        driver.check((api.cuCtxPushCurrent_v2)(context), doing)?;
        let found = (api.cuCtxGetDevice)(&mut device);
        (api.cuCtxPopCurrent_v2)(&mut popped);
        driver.check(found, doing)?;
    }
    Ok((device as usize, context as usize))
}

/// Whether the kernels of a `CUcontext` can reach the byte at `address`.
///
/// # Safety
/// The context must be alive.
pub unsafe fn is_device_memory(context: usize, address: u64) -> Result<bool> {
    let driver = driver()?;
    let (api, mut popped, mut on_device) = (&driver.api, null_mut(), 0u64);
    // SAFETY: the caller vouches for the context, this attribute is 8 bytes long, and the push is undone.
    unsafe {
        driver.check((api.cuCtxPushCurrent_v2)(context as _), "look up an address")?;
        let found = (api.cuPointerGetAttribute)(
            (&raw mut on_device).cast(),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            address,
        );
        (api.cuCtxPopCurrent_v2)(&mut popped);
        Ok(found == crate::sys::CUDA_SUCCESS && on_device == address)
    }
}
