//! Finding entry points by name, as the CUDA runtime does.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

use graphlaunch_sys::driver::*;

/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD_FORM: u64 = 2;

/// A symbol of this very library, even if another that was loaded earlier has one of that name.
fn own_symbol(name: &str) -> Option<*mut c_void> {
    let name = CString::new(name).ok()?;
    // SAFETY: all zeros is a valid `Dl_info`, this function lies in a loaded library, and the names are terminated.
    unsafe {
        let mut this: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_symbol as *const c_void, &mut this);
        let found =
            libc::dlsym(libc::dlopen(this.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD), name.as_ptr());
        (!found.is_null()).then_some(found)
    }
}

/// Gives the newest form of a function, whatever version is asked for.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    found: *mut *mut c_void,
    _version: c_int,
    flags: u64,
    why: *mut c_int,
) -> CUresult {
    // SAFETY: the caller gives a terminated name, room for the address, and room for the reason or null.
    unsafe {
        let name = CStr::from_ptr(name).to_string_lossy();
        let endings =
            if flags & PER_THREAD_FORM == 0 { &["_v3", "_v2", ""][..] } else { &["_ptsz", "_v3", "_v2", ""] };
        let address = endings.iter().find_map(|ending| own_symbol(&format!("{name}{ending}")));
        *found = address.unwrap_or_default();
        why.as_mut().into_iter().for_each(|why| *why = address.is_none().into());
    }
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel_ptsz(
    function: CUfunction,
    x: c_uint,
    y: c_uint,
    z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared: c_uint,
    stream: CUstream,
    arguments: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> CUresult {
    let stream = if stream.is_null() { CU_STREAM_PER_THREAD } else { stream };
    // SAFETY: that is the symbol's type, and these are the caller's arguments.
    unsafe {
        let launch: functions::cuLaunchKernel =
            std::mem::transmute(own_symbol("cuLaunchKernel").expect("it is ours"));
        launch(function, x, y, z, block_x, block_y, block_z, shared, stream, arguments, extra)
    }
}
