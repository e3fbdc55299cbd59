//! The real driver.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::LazyLock;

use graphlaunch_batcher::calls::DRIVER_PATH_SYMBOL;
use graphlaunch_sys::driver::*;

use crate::os::Library;

/// Loaded by the first call that reaches the stand-in, so that a process which makes none pays nothing.
pub static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    let path = Library::already_loaded(c"libcuda.so.1")?.symbol(DRIVER_PATH_SYMBOL)?;
    // SAFETY: that symbol is terminated text, and names the driver that the program would have loaded.
    unsafe { Library::open(CStr::from_ptr(path as *const _)) }
});

macro_rules! api {
    ($($name:ident)*) => {
        /// The entry points that the stand-in calls on its own account. CUDA 12.4 has them all.
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: functions::$name,)*
        }

        /// Without them, every call is only forwarded.
        pub static API: LazyLock<Option<Api>> = LazyLock::new(|| {
            let library = (*LIBRARY)?;
            // SAFETY: each symbol's type is that of the driver's header.
            unsafe { Some(Api { $($name: library.function(c_name!($name))?,)* }) }
        });
    };
}

/// An identifier as a C string.
macro_rules! c_name {
    ($name:ident) => {
        const {
            match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => panic!("an identifier has no zero byte"),
            }
        }
    };
}
pub(crate) use c_name;

api! {
    cuCtxGetCurrent cuCtxGetDevice cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxSynchronize cuDeviceGetAttribute
    cuThreadExchangeStreamCaptureMode cuStreamIsCapturing cuStreamGetCtx cuStreamSynchronize
    cuStreamCreate cuStreamDestroy_v2 cuStreamWaitEvent cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery
    cuFuncGetName cuFuncGetParamInfo cuFuncGetAttribute cuKernelGetName cuKernelGetParamInfo cuKernelGetFunction
    cuPointerGetAttributes cuMemGetAddressRange_v2
    cuLaunchKernel cuLaunchKernelEx cuMemcpyDtoDAsync_v2 cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async
    cuGraphCreate cuGraphDestroy cuGraphAddNode_v2 cuGraphKernelNodeSetAttribute cuGraphInstantiateWithFlags
    cuGraphExecKernelNodeSetParams_v2 cuGraphExecNodeSetParams cuGraphLaunch cuGraphExecDestroy
    cuLinkCreate_v2 cuLinkAddData_v2 cuLinkComplete cuLinkDestroy cuModuleLoadData cuModuleGetFunction cuModuleUnload
}

/// For code that only a hook leads to, since hooks are installed only if the driver has all that we call.
pub fn api() -> &'static Api {
    API.as_ref().expect("the driver has the entry points")
}

pub fn checked(status: CUresult) -> Result<(), CUresult> {
    if status == CUDA_SUCCESS { Ok(()) } else { Err(status) }
}

/// Gives what `call` writes through its argument, if it succeeds.
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> CUresult) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == CUDA_SUCCESS).then_some(value)
}

/// The handle of the calling thread's context, or 0.
pub fn current_context() -> usize {
    // SAFETY: the pointer is to a local.
    output(|context| unsafe { (api().cuCtxGetCurrent)(context) }).map_or(0, |context| context as usize)
}

/// An attribute of the current context's device.
pub fn device_attribute(attribute: CUdevice_attribute) -> Option<c_int> {
    // SAFETY: the pointers are to locals.
    unsafe {
        let device = output(|device| (api().cuCtxGetDevice)(device))?;
        output(|value| (api().cuDeviceGetAttribute)(value, attribute, device))
    }
}

/// Runs `body` with `context` current. The program's stack of contexts is as before afterwards.
pub fn in_context<T>(context: usize, body: impl FnOnce() -> T) -> T {
    // SAFETY: a lane ends before its context does.
    let pushed =
        current_context() != context && unsafe { (api().cuCtxPushCurrent_v2)(context as _) } == CUDA_SUCCESS;
    let result = body();
    if pushed {
        // SAFETY: the driver takes null for a result that is not wanted.
        unsafe { (api().cuCtxPopCurrent_v2)(null_mut()) };
    }
    result
}

/// Runs `body` so that its calls cannot invalidate a capture that the program has open on another stream.
pub fn beside_captures<T>(body: impl FnOnce() -> T) -> T {
    let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer is to a local.
    let mut exchange = || unsafe { (api().cuThreadExchangeStreamCaptureMode)(&mut mode) } == CUDA_SUCCESS;
    let exchanged = exchange();
    let result = body();
    if exchanged {
        exchange();
    }
    result
}

/// What lies at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// Memory of the device with this ordinal, which the host cannot touch.
    Device(c_int),
    /// Pinned or managed memory.
    Shared,
    /// The driver does not know it.
    Unknown,
}

pub fn memory_at(address: u64) -> Memory {
    let mut attributes = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    ];
    let mut values = [0u32; 3];
    let mut pointers = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
    // SAFETY: each of the three attributes has at most four bytes.
    let status =
        unsafe { (api().cuPointerGetAttributes)(3, attributes.as_mut_ptr(), pointers.as_mut_ptr(), address) };
    match values {
        _ if status != CUDA_SUCCESS => Memory::Unknown,
        [0, ..] => Memory::Unknown,
        [CU_MEMORYTYPE_DEVICE, 0, ordinal] => Memory::Device(ordinal as c_int),
        _ => Memory::Shared,
    }
}
