//! The C library's central call: a loop that is known only as a function that queues step `i`.

use std::ffi::c_void;

use graphlaunch_captured::{Enqueue, Pause, PeriodCheck, PeriodicLoop};
use graphlaunch_cuda::{BatchStream, is_device_memory};

use crate::options::is_forced_plain;
use crate::{Device, Error, Result};

/// Queues a loop on a `CUstream`, and gives the number of its steps. The period must not be 0.
///
/// # Safety
/// The stream must be alive, and all that the steps touch must stay so until they have run.
pub unsafe fn run_periodic_loop(
    periodic: &PeriodicLoop,
    stream: *mut c_void,
    enqueue: Enqueue,
    pause: Pause<'_>,
) -> Result<u64> {
    const LEGACY: [usize; 2] = [0, 1];
    // The stand-in for the driver batches plain launches by itself, on any stream.
    let is_left_to_stand_in = periodic.check == PeriodCheck::EveryStep && graphlaunch_accelerate::is_loaded();
    if LEGACY.contains(&(stream as usize)) && !is_left_to_stand_in {
        return Err(Error::input(
            "the legacy default stream cannot be captured; make a stream with cudaStreamCreate, pass it here, \
                 and launch on it: kernel<<<grid, block, 0, stream>>>. If you did, check that it succeeded",
        ));
    }
    // Opening the GPU would launch kernels on a second stream, after which the stand-in makes no twins.
    if is_left_to_stand_in && periodic.pause_every.is_none() && periodic.flag.is_none() {
        (0..periodic.steps).try_for_each(|step| enqueue(step)).map_err(Error::other)?;
        return Ok(periodic.steps);
    }
    // SAFETY: the caller vouches for the stream.
    let device = unsafe { Device::of_stream(stream) }?;
    let gpu = device.gpu("a CUDA stream")?;
    // SAFETY: the context is alive.
    let is_reachable = |flag| unsafe { is_device_memory(gpu.raw_context(), flag) }.is_ok_and(|is| is);
    if periodic.flag.is_some_and(|flag| !flag.is_multiple_of(4) || !is_reachable(flag)) {
        return Err(Error::input(
            "the flag must be a 32-bit integer that the GPU can reach, as from cudaMalloc",
        ));
    }
    let use_graphs = !is_forced_plain() && !is_left_to_stand_in;
    // SAFETY: the stream is this GPU's, its wrappers do not outlive this call, and the caller vouches for all that
    // the steps touch.
    unsafe {
        let (borrowed, batches) =
            (gpu.borrow_stream(stream as usize, None), BatchStream::new(gpu, stream as usize));
        periodic.run(&device.context, (borrowed.into(), &batches), use_graphs, enqueue, pause)
    }
    .map_err(Error::captured)
}
