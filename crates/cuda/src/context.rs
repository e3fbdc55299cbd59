//! A device's primary context, which the CUDA runtime and other libraries share.

use std::ffi::c_int;
use std::ptr::null_mut;

use graphlaunch_runtime::backend::Result;

use crate::api::{Api, Handle};
use crate::driver::Driver;
use crate::sys::{CU_STREAM_CAPTURE_MODE_RELAXED, CUcontext, CUresult};

pub(crate) struct Context {
    pub driver: &'static Driver,
    pub device: c_int,
    pub handle: Handle<CUcontext>,
}

impl Context {
    pub fn retain(driver: &'static Driver, device: c_int) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        let status = unsafe { (driver.api.cuDevicePrimaryCtxRetain)(&mut handle, device) };
        driver.check(status, "open the GPU")?;
        Ok(Self { driver, device, handle: Handle(handle) })
    }

    /// Runs `work` with this context current. Another one that was current is put back.
    #[inline]
    pub fn current<T>(&self, work: impl FnOnce(&Api) -> T) -> T {
        let (api, mut previous) = (&self.driver.api, null_mut());
        // SAFETY: the pointer is to a local, and `self` keeps the context alive.
        unsafe {
            (api.cuCtxGetCurrent)(&mut previous);
            if previous != self.handle.0 {
                (api.cuCtxSetCurrent)(self.handle.0);
            }
        }
        let result = work(api);
        if previous != self.handle.0 && !previous.is_null() {
            // SAFETY: it was current on this thread a moment ago.
            unsafe { (api.cuCtxSetCurrent)(previous) };
        }
        result
    }

    /// Makes a driver call in this context. `doing` completes "cannot ...".
    #[inline]
    pub fn call(&self, doing: &str, call: impl FnOnce(&Api) -> CUresult) -> Result<()> {
        self.driver.check(self.current(call), doing)
    }

    /// Makes a call that allocates, frees or waits. It has nothing to do with any open capture, but
    /// by default the driver would refuse it and invalidate that capture.
    pub fn call_aside(&self, doing: &str, call: impl FnOnce(&Api) -> CUresult) -> Result<()> {
        self.call(doing, |api| {
            let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
            // SAFETY: the pointer is to a local.
            unsafe { (api.cuThreadExchangeStreamCaptureMode)(&mut mode) };
            let status = call(api);
            // SAFETY: as above; this puts the thread's own mode back.
            unsafe { (api.cuThreadExchangeStreamCaptureMode)(&mut mode) };
            status
        })
    }

    /// Destroys a handle. A failure here can only repeat a fault that other calls report.
    pub fn release(&self, call: impl FnOnce(&Api) -> CUresult) {
        let _ = self.call_aside("release a handle", call);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `retain`, and every handle of ours holds the context.
        unsafe { (self.driver.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}
