//! The driver's status codes in plain words.

use std::ffi::CStr;

use graphlaunch_runtime::backend::{BackendError, Failure, Result};

use crate::driver::Driver;
use crate::sys::{self, CUresult};

const AFTER_FAULT: &str = "The GPU is unusable until this process ends. The simulator (device `cpu`) or compute-sanitizer will name the source line";

impl Driver {
    /// An error unless `status` is success. `doing` completes "cannot ...".
    #[inline]
    pub(crate) fn check(&self, status: CUresult, doing: &str) -> Result<()> {
        if status == sys::CUDA_SUCCESS { Ok(()) } else { Err(self.explain(status, doing)) }
    }

    #[cold]
    fn explain(&self, status: CUresult, doing: &str) -> BackendError {
        let fault =
            |what: &str| BackendError::new(Failure::Fault, format!("a kernel {what}. {AFTER_FAULT}."));
        let (kind, cause) = match status {
            sys::CUDA_ERROR_ILLEGAL_ADDRESS | sys::CUDA_ERROR_INVALID_ADDRESS_SPACE => {
                return fault("read or wrote an address that is not its memory");
            }
            sys::CUDA_ERROR_LAUNCH_TIMEOUT => return fault("ran past the display's time limit"),
            sys::CUDA_ERROR_ASSERT => return fault("failed an assertion"),
            sys::CUDA_ERROR_HARDWARE_STACK_ERROR => return fault("overflowed its stack"),
            sys::CUDA_ERROR_ILLEGAL_INSTRUCTION | sys::CUDA_ERROR_INVALID_PC => {
                return fault("ran an illegal instruction or a trap");
            }
            sys::CUDA_ERROR_MISALIGNED_ADDRESS => return fault("made a misaligned access"),
            sys::CUDA_ERROR_LAUNCH_FAILED => return fault("trapped or failed"),
            sys::CUDA_ERROR_OUT_OF_MEMORY => (Failure::OutOfMemory, "the GPU is out of memory"),
            sys::CUDA_ERROR_STUB_LIBRARY => (
                Failure::Unavailable,
                "libcuda.so.1 is the toolkit's stub; take its `stubs` folder off LD_LIBRARY_PATH",
            ),
            sys::CUDA_ERROR_NO_DEVICE => {
                (Failure::Unavailable, "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES")
            }
            sys::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH | sys::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => (
                Failure::Unavailable,
                "the driver's library and kernel module do not match; reboot, or reinstall the driver",
            ),
            sys::CUDA_ERROR_INVALID_IMAGE => (Failure::BadCode, "it is not valid GPU code"),
            sys::CUDA_ERROR_NO_BINARY_FOR_GPU => (
                Failure::BadCode,
                "it was built for another GPU architecture; build it for this GPU, or give PTX or source",
            ),
            sys::CUDA_ERROR_INVALID_PTX => (Failure::BadCode, "its PTX does not compile"),
            sys::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => (
                Failure::BadCode,
                "its PTX is newer than the driver; update the driver, or use an older compiler",
            ),
            sys::CUDA_ERROR_NOT_FOUND => (Failure::NotFound, "there is no such symbol"),
            sys::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => (
                Failure::BadCode,
                "a cooperative launch must fit the GPU at once, and this grid has too many blocks",
            ),
            sys::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
            | sys::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
            | sys::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => {
                (Failure::Foreign, "the stream is being captured, and a capture cannot hold this")
            }
            sys::CUDA_ERROR_INVALID_CLUSTER_SIZE => (
                Failure::BadCode,
                "the GPU does not allow this cluster size, or the kernel was compiled for another",
            ),
            sys::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => (
                Failure::Driver,
                "the block needs more registers than a multiprocessor has; use fewer threads a block",
            ),
            _ => (Failure::Driver, self.describe(status)),
        };
        BackendError::new(kind, format!("cannot {doing}: {cause}"))
    }

    pub(crate) fn describe(&self, status: CUresult) -> &'static str {
        let mut text = std::ptr::null();
        // SAFETY: the driver sets `text` to a static string, or leaves it null.
        let text = unsafe {
            (self.api.cuGetErrorString)(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text))
        };
        text.and_then(|text| text.to_str().ok()).unwrap_or("the driver gave an error that it cannot describe")
    }
}
