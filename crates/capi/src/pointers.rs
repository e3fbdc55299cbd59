//! Reads what C passes by pointer. Each function needs its pointer to be null, or valid for `'a`.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use graphlaunch::fronts_only::input_error;
use graphlaunch::{Error, Result};

pub(crate) fn null(name: &str) -> Error {
    input_error(format!("`{name}` is NULL"))
}

pub(crate) unsafe fn target<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(name))
}

/// The `count` items at `pointer`, which may be null if there are none.
pub(crate) unsafe fn items<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(name)),
        // SAFETY: the caller vouches for the pointer and the count.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

unsafe fn bytes<'a>(pointer: *const c_char, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller vouches for the pointer.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_bytes()).ok_or_else(|| null(name))
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller vouches for the pointer.
    str::from_utf8(unsafe { bytes(pointer, name) }?)
        .map_err(|_| input_error(format!("`{name}` is not UTF-8")))
}

pub(crate) unsafe fn file<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: the caller vouches for the pointer.
    Ok(Path::new(OsStr::from_bytes(unsafe { bytes(pointer, name) }?)))
}

/// Stores a new handle in `place`, or null if it cannot be made.
pub(crate) unsafe fn hand_out<T>(
    place: *mut *mut T,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    if place.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller vouches for the pointer. It is only written, since C may not have set it.
    unsafe {
        place.write(std::ptr::null_mut());
        place.write(Box::into_raw(Box::new(make()?)));
    }
    Ok(())
}

/// Drops a handle from [`hand_out`].
pub(crate) unsafe fn take_back<T>(handle: *mut T) -> Result<()> {
    if !handle.is_null() {
        // SAFETY: the caller vouches that it is such a handle, and is not used again.
        drop(unsafe { Box::from_raw(handle) });
    }
    Ok(())
}
