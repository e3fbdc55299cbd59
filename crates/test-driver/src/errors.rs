//! The names and descriptions of the status codes that this driver returns.

use std::ffi::c_char;

use graphlaunch_sys::driver::*;

use crate::interface::Out;
use crate::{Driver, Result};

macro_rules! texts {
    ($($status:ident: $description:literal,)*) => {
        /// The name and the description, each with a zero byte at its end.
        fn texts(status: CUresult) -> Result<[&'static str; 2]> {
            match status {
                $($status => Ok([concat!(stringify!($status), "\0"), concat!($description, "\0")]),)*
                _ => Err(CUDA_ERROR_INVALID_VALUE),
            }
        }
    };
}

texts! {
    CUDA_SUCCESS: "no error",
    CUDA_ERROR_INVALID_VALUE: "invalid argument",
    CUDA_ERROR_OUT_OF_MEMORY: "out of memory",
    CUDA_ERROR_NOT_INITIALIZED: "the driver is not initialised",
    CUDA_ERROR_INVALID_DEVICE: "there is no such device",
    CUDA_ERROR_INVALID_IMAGE: "the image is not valid code",
    CUDA_ERROR_INVALID_CONTEXT: "no live context is current",
    CUDA_ERROR_NO_BINARY_FOR_GPU: "the image has no code for this device",
    CUDA_ERROR_INVALID_PTX: "the PTX does not compile",
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION: "the PTX is newer than the driver",
    CUDA_ERROR_INVALID_HANDLE: "the handle names nothing",
    CUDA_ERROR_ILLEGAL_STATE: "the object is in the wrong state for this",
    CUDA_ERROR_LOSSY_QUERY: "the query would leave out edge data",
    CUDA_ERROR_NOT_FOUND: "not found",
    CUDA_ERROR_ILLEGAL_ADDRESS: "running work touched an illegal address",
    CUDA_ERROR_ASSERT: "a kernel failed an assertion",
    CUDA_ERROR_MISALIGNED_ADDRESS: "a kernel made a misaligned access",
    CUDA_ERROR_LAUNCH_FAILED: "running work failed",
    CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: "the cooperative launch has too many blocks",
    CUDA_ERROR_NOT_PERMITTED: "operation not permitted",
    CUDA_ERROR_NOT_SUPPORTED: "operation not supported",
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: "not permitted while a stream is being captured",
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: "an earlier error invalidated the capture",
    CUDA_ERROR_STREAM_CAPTURE_MERGE: "this would merge two captures",
    CUDA_ERROR_STREAM_CAPTURE_UNMATCHED: "the capture began on another stream",
    CUDA_ERROR_STREAM_CAPTURE_UNJOINED: "the capture has a fork that was not joined",
    CUDA_ERROR_STREAM_CAPTURE_ISOLATION: "this would make captured work depend on work outside",
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: "this would make the legacy stream depend on a capture",
    CUDA_ERROR_CAPTURED_EVENT: "the event was last recorded in a capture",
    CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD: "the capture began on another thread",
    CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE: "the executable cannot take on that graph",
    CUDA_ERROR_INVALID_CLUSTER_SIZE: "the cluster size is not allowed",
}

entry_points!(
    fn cuGetErrorName(_: &mut Driver, status: CUresult, name: Out<*const c_char>) -> Result {
        name.set(std::ptr::null())?;
        name.set(texts(status)?[0].as_ptr().cast())
    }

    fn cuGetErrorString(_: &mut Driver, status: CUresult, description: Out<*const c_char>) -> Result {
        description.set(std::ptr::null())?;
        description.set(texts(status)?[1].as_ptr().cast())
    }
);
