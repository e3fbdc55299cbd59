//! The few driver calls that working beside a framework takes, such as PyTorch or CuPy.
//!
//! The framework owns the thread's current context and may be capturing. So unlike the rest of this crate,
//! the functions here leave the context as it is and make no call but the one they name. Handles are plain
//! numbers, as Python has them.

mod excerpt;
mod framed;
mod moves;
mod replay;

use std::ffi::c_int;
use std::ptr::null_mut;

use graphlaunch_runtime::backend::{BackendError, Failure, Result};

pub use self::framed::Framed;
pub use self::moves::Move;
pub use self::replay::{Node, Primary, Replayable};
use crate::api::Api;
use crate::driver::driver;
use crate::sys::{self, CUDA_SUCCESS, CUresult};

/// Makes a call to the driver's `function`. Whatever the status, a failure is of the kind `Driver`.
fn call(function: &str, call: impl FnOnce(&Api) -> CUresult) -> Result<()> {
    let driver = driver()?;
    match call(&driver.api) {
        CUDA_SUCCESS => Ok(()),
        status => {
            Err(BackendError::new(Failure::Driver, format!("{function} failed: {}", driver.describe(status))))
        }
    }
}

/// The number of the GPU that has `address`, if any does.
pub fn device_of(address: u64) -> Result<Option<usize>> {
    let (api, mut ordinal): (_, c_int) = (&driver()?.api, 0);
    // SAFETY: this attribute is an `int`, and any address may be asked about.
    let status = unsafe {
        (api.cuPointerGetAttribute)(
            (&raw mut ordinal).cast(),
            sys::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            address,
        )
    };
    Ok((status == CUDA_SUCCESS).then_some(ordinal as usize))
}

/// A `CUstream` in the GPU's primary context. Neither is ever released.
///
/// While a blocking stream is captured, any thread's work for the legacy stream fails instead of running.
pub fn new_stream(ordinal: i32, is_blocking: bool) -> Result<usize> {
    let flags = if is_blocking { sys::CU_STREAM_DEFAULT } else { sys::CU_STREAM_NON_BLOCKING };
    let (mut device, mut context, mut stream) = (0, null_mut(), null_mut());
    // SAFETY: the pointers are to locals, the context is retained, and the push is undone.
    unsafe {
        call("cuDeviceGet", |api| (api.cuDeviceGet)(&mut device, ordinal))?;
        call("cuDevicePrimaryCtxRetain", |api| (api.cuDevicePrimaryCtxRetain)(&mut context, device))?;
        call("cuCtxPushCurrent_v2", |api| (api.cuCtxPushCurrent_v2)(context))?;
        let created = call("cuStreamCreate", |api| (api.cuStreamCreate)(&mut stream, flags));
        call("cuCtxPopCurrent_v2", |api| (api.cuCtxPopCurrent_v2)(&mut context))?;
        created?;
    }
    Ok(stream as usize)
}

/// A thread's `CUstreamCaptureMode`, which says what it may do while a capture is open.
#[derive(Clone, Copy, Debug)]
pub struct CaptureMode(sys::CUstreamCaptureMode);

impl CaptureMode {
    /// The thread may allocate during a capture, as a pool must when it grows.
    pub const RELAXED: Self = Self(sys::CU_STREAM_CAPTURE_MODE_RELAXED);
}

/// Gives this thread `mode`, and returns the one that it had.
pub fn exchange_capture_mode(mut mode: CaptureMode) -> Result<CaptureMode> {
    // SAFETY: the pointer is to a local.
    call("cuThreadExchangeStreamCaptureMode", |api| unsafe {
        (api.cuThreadExchangeStreamCaptureMode)(&mut mode.0)
    })?;
    Ok(mode)
}

/// The stream's `CUstreamCaptureStatus`. The driver gives none for the legacy stream while a blocking
/// stream is being captured.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn capture_status(stream: usize) -> Result<Option<u32>> {
    let (api, mut status) = (&driver()?.api, 0);
    // SAFETY: the caller vouches for the stream, and the pointer is to a local.
    let answered = unsafe { (api.cuStreamIsCapturing)(stream as _, &mut status) } == CUDA_SUCCESS;
    Ok(answered.then_some(status))
}

/// Begins a capture in the relaxed mode.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn begin_capture(stream: usize) -> Result<()> {
    // SAFETY: the caller vouches for the stream.
    call("cuStreamBeginCapture_v2", |api| unsafe {
        (api.cuStreamBeginCapture_v2)(stream as _, sys::CU_STREAM_CAPTURE_MODE_RELAXED)
    })
}

/// Ends a capture, and gives its `CUgraph` unless the capture failed. The stream is free again either way.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn end_capture(stream: usize) -> Result<Option<usize>> {
    let (api, mut graph) = (&driver()?.api, null_mut());
    // SAFETY: the caller vouches for the stream, and the pointer is to a local.
    unsafe { (api.cuStreamEndCapture)(stream as _, &mut graph) };
    Ok((!graph.is_null()).then_some(graph as usize))
}

/// Destroys a `CUgraph`.
///
/// # Safety
/// The graph must be alive and the caller's own.
pub unsafe fn destroy_graph(graph: usize) -> Result<()> {
    // SAFETY: the caller vouches for the graph.
    call("cuGraphDestroy", |api| unsafe { (api.cuGraphDestroy)(graph as _) })
}
