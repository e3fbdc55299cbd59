//! The C library's central call: a loop that is known only as a function that queues step `i`.

use std::ffi::c_void;

use graphlaunch_captured::{Enqueue, Pause, PeriodicLoop};

use crate::options::is_forced_plain;
use crate::{Device, Error, Result};

/// Queues a loop on a `CUstream`, and waits for that only before each pause.
///
/// # Safety
/// The stream must be alive, and all that the steps touch must stay so until they have run.
pub unsafe fn run_periodic_loop(
    periodic: &PeriodicLoop,
    stream: *mut c_void,
    enqueue: Enqueue,
    pause: Pause<'_>,
) -> Result<()> {
    const LEGACY: [usize; 2] = [0, 1];
    if LEGACY.contains(&(stream as usize)) {
        return Err(Error::input(
            "the legacy default stream cannot be captured; make a stream with cudaStreamCreate, pass it here, \
                 and launch on it: kernel<<<grid, block, 0, stream>>>",
        ));
    }
    if periodic.period == 0 {
        return Err(Error::input(
            "the period must be at least 1: it is 1 if all steps launch the same, and 2 if two buffers alternate",
        ));
    }
    // SAFETY: the caller vouches for the stream.
    let device = unsafe { Device::of_stream(stream) }?;
    // SAFETY: the stream is this GPU's, and the wrapper does not outlive this call.
    let stream = unsafe { device.gpu("a CUDA stream")?.borrow_stream(stream as usize, None) };
    // SAFETY: the caller vouches for all that the steps touch.
    unsafe { periodic.run(&device.context, stream.into(), !is_forced_plain(), enqueue, pause) }
        .map_err(Error::captured)
}
