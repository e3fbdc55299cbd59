//! The driver's status codes in plain words.

use std::ffi::CStr;

use graphlaunch_runtime::backend::{BackendError, Failure, Result};

use crate::driver::Driver;
use crate::sys::Status;

const AFTER_FAULT: &str = "The GPU is unusable until this process ends. The simulator (device `cpu`) or compute-sanitizer will name the source line";

impl Driver {
    /// An error unless `status` is success. `doing` completes "cannot ...".
    #[inline]
    pub(crate) fn check(&self, status: Status, doing: &str) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.explain(status, doing)) }
    }

    #[cold]
    fn explain(&self, status: Status, doing: &str) -> BackendError {
        let fault =
            |what: &str| BackendError::new(Failure::Fault, format!("a kernel {what}. {AFTER_FAULT}."));
        let (kind, cause) = match status {
            700 | 717 => return fault("read or wrote an address that is not its memory"),
            702 => return fault("ran past the display's time limit"),
            710 => return fault("failed an assertion"),
            714 => return fault("overflowed its stack"),
            715 | 718 => return fault("ran an illegal instruction or a trap"),
            716 => return fault("made a misaligned access"),
            719 => return fault("trapped or failed"),
            2 => (Failure::OutOfMemory, "the GPU is out of memory"),
            34 => (
                Failure::Unavailable,
                "libcuda.so.1 is the toolkit's stub; take its `stubs` folder off LD_LIBRARY_PATH",
            ),
            100 => (Failure::Unavailable, "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES"),
            803 | 804 => (
                Failure::Unavailable,
                "the driver's library and kernel module do not match; reboot, or reinstall the driver",
            ),
            200 => (Failure::BadCode, "it is not valid GPU code"),
            209 => (
                Failure::BadCode,
                "it was built for another GPU architecture; build it for this GPU, or give PTX or source",
            ),
            218 => (Failure::BadCode, "its PTX does not compile"),
            222 => (
                Failure::BadCode,
                "its PTX is newer than the driver; update the driver, or use an older compiler",
            ),
            500 => (Failure::NotFound, "there is no such symbol"),
            720 => (
                Failure::BadCode,
                "a cooperative launch must fit the GPU at once, and this grid has too many blocks",
            ),
            900 | 901 | 906 => {
                (Failure::Foreign, "the stream is being captured, and a capture cannot hold this")
            }
            912 => (
                Failure::BadCode,
                "the GPU does not allow this cluster size, or the kernel was compiled for another",
            ),
            701 => (
                Failure::Driver,
                "the block needs more registers than a multiprocessor has; use fewer threads a block",
            ),
            _ => (Failure::Driver, self.describe(status)),
        };
        BackendError::new(kind, format!("cannot {doing}: {cause}"))
    }

    pub(crate) fn describe(&self, status: Status) -> &'static str {
        let mut text = std::ptr::null();
        // SAFETY: the driver sets `text` to a static string, or leaves it null.
        let text = unsafe {
            (self.api.cuGetErrorString)(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text))
        };
        text.and_then(|text| text.to_str().ok()).unwrap_or("the driver gave an error that it cannot describe")
    }
}
