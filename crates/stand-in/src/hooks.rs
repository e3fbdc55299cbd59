//! The entry points whose arguments the stand-in reads. Each has the type of the driver's own, and trusts its
//! arguments exactly as far as the driver does.

// The names are the driver's.
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use graphlaunch_batcher::calls::base_name;
use graphlaunch_batcher::waits::Scope;
use graphlaunch_sys::driver::*;

use crate::code::images::{self, Lifetime};
use crate::dispatch::{LEGACY, PER_THREAD, after_queue, submit, transfer};
use crate::driver::{LIBRARY, c_name, current_context};
use crate::kernels::{self, Setting};
use crate::request::{Launch, Request, Transfer};
use crate::{entry, skipping};

/// Defines hooks, each for one or more symbols, and `find`. A body has `real`, which makes the call as it was given.
/// After a symbol stands a value for the body, such as the stream that a null handle means for it.
macro_rules! hooks {
    ($(
        [$($symbol:ident = $value:expr),+] $parameters:tt |$real:ident, $given:pat_param| $body:expr;
    )*) => {
        $($(hooks!(@define $symbol = $value, $parameters |$real, $given| $body);)+)*

        const SYMBOLS: &[(&str, *const ())] = &[$($((stringify!($symbol), $symbol as *const ()),)+)*];
    };
    (@define $symbol:ident = $value:expr, ($($argument:ident: $ty:ty),*) |$real:ident, $given:pat_param| $body:expr) => {
        unsafe extern "C" fn $symbol($($argument: $ty),*) -> CUresult {
            static REAL: OnceLock<Option<unsafe extern "C" fn($($ty),*) -> CUresult>> = OnceLock::new();
            // SAFETY: this is the symbol's type.
            let function = REAL.get_or_init(|| unsafe { (*LIBRARY)?.function(c_name!($symbol)) });
            // SAFETY: these are the program's own arguments.
            let $real = || function.map_or(CUDA_ERROR_NOT_FOUND, |function| unsafe { function($($argument),*) });
            let $given = $value;
            #[allow(unused_unsafe)]
            // SAFETY: a body reads only what the driver would read, and what the driver has written on success.
            unsafe { $body }
        }
    };
}

/// The hook for a symbol, if it has one.
pub fn find(symbol: &str) -> Option<usize> {
    let hook = SYMBOLS.iter().find(|(own, _)| *own == symbol)?.1;
    (skipping::is_on() || !symbol.contains("Synchronize")).then_some(hook as usize)
}

/// Whether some form of the function `name` has a hook.
pub fn has_one_for(name: &str) -> bool {
    SYMBOLS.iter().any(|(own, _)| base_name(own) == name)
}

fn or_default(stream: CUstream, default: usize) -> usize {
    if stream.is_null() { default } else { stream as usize }
}

/// Makes a call, and calls `then` if it succeeds.
fn on_success(real: impl FnOnce() -> CUresult, then: impl FnOnce()) -> CUresult {
    let status = real();
    if status == CUDA_SUCCESS {
        then();
    }
    status
}

/// # Safety
/// The driver must have taken `name`, and written `found`.
unsafe fn replace_address(name: *const c_char, found: *mut usize) {
    // SAFETY: the caller vouches for both.
    unsafe {
        if !found.is_null() && *found != 0 {
            *found = entry::in_place_of(CStr::from_ptr(name), *found);
        }
    }
}

/// Stand beside the attributes of functions, which are not negative.
const CACHE_CONFIG: c_int = -1;
const SHARED_CONFIG: c_int = -2;
/// The device of a setting that is not made for one.
const ANY_DEVICE: CUdevice = -1;

type Arguments = *mut *mut c_void;

hooks! {
    [cuGetProcAddress = ()](name: *const c_char, found: *mut usize, version: c_int, flags: u64)
    |real, ()| on_success(real, || replace_address(name, found));

    [cuGetProcAddress_v2 = ()](name: *const c_char, found: *mut usize, version: c_int, flags: u64, why: *mut c_int)
    |real, ()| on_success(real, || replace_address(name, found));

    [cuLaunchKernel = LEGACY, cuLaunchKernel_ptsz = PER_THREAD](
        function: usize, x: c_uint, y: c_uint, z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: CUstream, arguments: Arguments, extra: Arguments
    ) |real, default| {
        let launch = Launch::new(function, [x, y, z], [block_x, block_y, block_z], shared, &[], arguments, extra);
        submit(or_default(stream, default), &Request::Launch(launch), real)
    };

    [cuLaunchKernelEx = LEGACY, cuLaunchKernelEx_ptsz = PER_THREAD](
        config: *const CUlaunchConfig, function: usize, arguments: Arguments, extra: Arguments
    ) |real, default| match config.as_ref().filter(|config| config.numAttrs == 0 || !config.attrs.is_null()) {
        Some(config) => {
            let launch = Launch::from_config(config, function, arguments, extra);
            submit(or_default(config.hStream, default), &Request::Launch(launch), real)
        }
        None => after_queue("cuLaunchKernelEx", &[], real),
    };

    [cuMemcpyDtoDAsync_v2 = LEGACY, cuMemcpyDtoDAsync_v2_ptsz = PER_THREAD](
        to: u64, from: u64, bytes: usize, stream: CUstream
    ) |real, default| submit(or_default(stream, default), &Request::Transfer(Transfer::copy(to, from, bytes)), real);

    [cuMemcpyAsync = LEGACY, cuMemcpyAsync_ptsz = PER_THREAD](to: u64, from: u64, bytes: usize, stream: CUstream)
    |real, default| {
        let copy = Transfer::copy(to, from, bytes);
        if copy.is_on_device() {
            submit(or_default(stream, default), &Request::Transfer(copy), real)
        } else {
            after_queue("cuMemcpyAsync", &[0, 0, 0, stream as usize], real)
        }
    };

    [cuMemsetD8Async = LEGACY, cuMemsetD8Async_ptsz = PER_THREAD](to: u64, value: u8, count: usize, stream: CUstream)
    |real, default| submit(or_default(stream, default), &Request::Transfer(Transfer::fill(to, value, count)), real);

    [cuMemsetD16Async = LEGACY, cuMemsetD16Async_ptsz = PER_THREAD](to: u64, value: u16, count: usize, stream: CUstream)
    |real, default| submit(or_default(stream, default), &Request::Transfer(Transfer::fill(to, value, count)), real);

    [cuMemsetD32Async = LEGACY, cuMemsetD32Async_ptsz = PER_THREAD](to: u64, value: u32, count: usize, stream: CUstream)
    |real, default| submit(or_default(stream, default), &Request::Transfer(Transfer::fill(to, value, count)), real);

    [cuMemcpyDtoD_v2 = LEGACY, cuMemcpyDtoD_v2_ptds = PER_THREAD](to: u64, from: u64, bytes: usize)
    |real, stream| transfer("cuMemcpyDtoD", stream, Transfer::copy(to, from, bytes), real);

    [cuMemsetD8_v2 = LEGACY, cuMemsetD8_v2_ptds = PER_THREAD](to: u64, value: u8, count: usize)
    |real, stream| transfer("cuMemsetD8", stream, Transfer::fill(to, value, count), real);

    [cuMemsetD32_v2 = LEGACY, cuMemsetD32_v2_ptds = PER_THREAD](to: u64, value: u32, count: usize)
    |real, stream| transfer("cuMemsetD32", stream, Transfer::fill(to, value, count), real);

    [cuFuncSetAttribute = ()](function: usize, attribute: c_int, value: c_int)
    |real, ()| kernels::set(Setting { function, attribute, device: ANY_DEVICE }, value, real);

    [cuKernelSetAttribute = ()](attribute: c_int, value: c_int, function: usize, device: CUdevice)
    |real, ()| kernels::set(Setting { function, attribute, device }, value, real);

    [cuFuncSetCacheConfig = CACHE_CONFIG, cuFuncSetSharedMemConfig = SHARED_CONFIG](function: usize, value: c_int)
    |real, attribute| kernels::set(Setting { function, attribute, device: ANY_DEVICE }, value, real);

    [cuKernelSetCacheConfig = CACHE_CONFIG](function: usize, value: c_int, device: CUdevice)
    |real, attribute| kernels::set(Setting { function, attribute, device }, value, real);

    [cuCtxSynchronize = ()]()
    |real, ()| skipping::wait("cuCtxSynchronize", Scope { context: current_context(), stream: None }, real);

    [cuCtxSynchronize_v2 = ()](context: usize) |real, ()| {
        let context = if context == 0 { current_context() } else { context };
        skipping::wait("cuCtxSynchronize", Scope { context, stream: None }, real)
    };

    [cuStreamSynchronize = LEGACY, cuStreamSynchronize_ptsz = PER_THREAD](stream: CUstream) |real, default| {
        let scope = Scope { context: current_context(), stream: Some(or_default(stream, default)) };
        skipping::wait("cuStreamSynchronize", scope, real)
    };

    [cuModuleLoadData = "cuModuleLoadData", cuModuleLoadFatBinary = "cuModuleLoadFatBinary"](
        module: *mut usize, image: *const u8
    ) |real, name| on_success(|| after_queue(name, &[], real), || images::add(*module, image, Lifetime::Context, false));

    [cuModuleLoadDataEx = "cuModuleLoadDataEx"](
        module: *mut usize, image: *const u8, count: c_uint, options: *const CUjit_option, values: Arguments
    ) |real, name| on_success(|| after_queue(name, &[], real), || {
        images::add(*module, image, Lifetime::Context, images::changes_code(options, count));
    });

    [cuLibraryLoadData = "cuLibraryLoadData"](
        library: *mut usize, image: *const u8, options: *const CUjit_option, values: Arguments, count: c_uint,
        library_options: *const c_int, library_values: Arguments, library_count: c_uint
    ) |real, name| on_success(|| after_queue(name, &[], real), || {
        images::add(*library, image, Lifetime::Process, images::changes_code(options, count));
    });

    [cuModuleGetFunction = Lifetime::Context, cuLibraryGetKernel = Lifetime::Process](
        part: *mut usize, whole: usize, name: *const c_char
    ) |real, lifetime| on_success(real, || images::add_part(*part, whole, lifetime));

    [cuKernelGetFunction = Lifetime::Context, cuLibraryGetModule = Lifetime::Context](part: *mut usize, whole: usize)
    |real, lifetime| on_success(real, || images::add_part(*part, whole, lifetime));
}
