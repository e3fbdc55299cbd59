//! What is done before a call, and the way of a launch.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use graphlaunch_batcher::calls::{self, Effect};
use graphlaunch_sys::driver::*;

use crate::code::{branches, compiler, images, twins};
use crate::driver::current_context;
use crate::entry::Call;
use crate::lanes::{self, Place};
use crate::queue::{MEMORY_CHANGES, Next, Queue};
use crate::request::{Request, Transfer};
use crate::{kernels, per_thread, process, resting, skipping, tallies};

/// The handles of the two default streams.
pub const LEGACY: usize = 1;
pub const PER_THREAD: usize = 2;

/// Whether the program may have asked for copies and fills on the device to block the host.
static HAS_SYNCHRONOUS_MEMORY: AtomicBool = AtomicBool::new(false);

pub fn place_of(stream: usize) -> Place {
    let stream = if stream == PER_THREAD { per_thread::own_stream() } else { stream };
    Place { context: current_context(), stream }
}

/// Holds `request`, or makes it by calling `real`.
#[inline]
pub fn submit(stream: usize, request: &Request<'_>, real: impl FnOnce() -> CUresult) -> CUresult {
    if resting::takes_short_way(stream) { real() } else { submit_to_lane(stream, request, real) }
}

#[inline(never)]
fn submit_to_lane(stream: usize, request: &Request<'_>, real: impl FnOnce() -> CUresult) -> CUresult {
    let Some(_inside) = process::enter() else { return real() };
    process::start();
    if let Err(status) = process::take_error() {
        return status;
    }
    let place = place_of(stream);
    if matches!(request, Request::Launch(_)) {
        twins::note_kernels_on(Some(place.stream));
    }
    skipping::before_launch(place);
    if place.context == 0 {
        lanes::cut(lanes::ALL, "a launch without a context", false);
        return real();
    }
    let next = lanes::offer(place, request);
    if let Next::LaunchAndRest(launches) = next {
        resting::lend(stream, launches);
    }
    let status = if next == Next::Nothing { CUDA_SUCCESS } else { real() };
    if status == CUDA_SUCCESS {
        if next == Next::LaunchAndLearn {
            lanes::with_queue(place, |queue| queue.learn(request));
        }
        skipping::after_launch(request);
    }
    status
}

/// The same for a copy or a fill with no `Async` in its name. On the device's own memory it does not block either.
pub fn transfer(
    name: &'static str,
    stream: usize,
    transfer: Transfer,
    real: impl FnOnce() -> CUresult,
) -> CUresult {
    if !HAS_SYNCHRONOUS_MEMORY.load(Relaxed) && transfer.is_on_device() {
        submit(stream, &Request::Transfer(transfer), real)
    } else {
        after_queue(name, &[], real)
    }
}

/// For a hook: treats the call as if it had none.
pub fn after_queue(name: &'static str, arguments: &[usize], real: impl FnOnce() -> CUresult) -> CUresult {
    let prepared = calls::rule(name).map_or(Ok(()), |rule| before_call(&Call { name, rule }, arguments));
    prepared.map_or_else(|status| status, |()| real())
}

/// Sends what a call could depend on. An error is that of earlier work, and takes the call's place.
pub fn before_call(call: &Call, arguments: &[usize]) -> Result<(), CUresult> {
    let Some(_inside) = process::enter() else { return Ok(()) };
    let Call { name, rule } = *call;
    compiler::watch_thread();
    if rule.effect == Effect::StaleMemory {
        MEMORY_CHANGES.fetch_add(1, SeqCst);
    }
    // A stream that blocks is ordered with the legacy one, and so cannot watch it.
    let is_blocking =
        || rule.flags_argument.is_some_and(|position| arguments[position] as u32 == CU_STREAM_DEFAULT);
    if rule.shares_memory || rule.makes_stream && !is_blocking() {
        branches::note_order_exposed_by(name);
    }
    let stream = rule.stream_argument.map(|position| arguments[position]);
    // A null handle is the legacy stream or the thread's own, and the first waits for more.
    let place = stream.map(|stream| place_of(if stream == 0 { LEGACY } else { stream }));
    lanes::cut(place.map_or(lanes::ALL, lanes::ordered_before), name, rule.is_wait);
    if rule.starts_kernels {
        twins::note_kernels_on(place.map(|place| place.stream));
    }
    per_thread::catch_up(name, rule.is_wait);
    skipping::before_call(call);
    match (rule.effect, place) {
        (Effect::StaleKernels | Effect::Unloads, _) => {
            lanes::close(lanes::ALL);
            if ["cuCtxDestroy", "cuDevicePrimaryCtxReset"].contains(&name) {
                // A fault ends with its context, so it must not be reported for the next.
                let _ = process::take_error();
            }
            kernels::forget_settings();
            skipping::forget_kernels();
            images::remove((rule.effect == Effect::Unloads).then(|| arguments[0]));
        }
        (Effect::EndsStream, Some(place)) => lanes::close(lanes::of_stream(place.stream)),
        (Effect::ChangesStream, Some(place)) => {
            tallies::note("", "a stream was not batched, since the program set attributes on it");
            // A null handle may also have meant the thread's own stream.
            let own = (stream == Some(0)).then(|| place_of(PER_THREAD));
            for place in own.into_iter().chain([place]) {
                lanes::with_queue(place, |queue: &mut Queue| queue.has_attributes = true);
            }
        }
        (Effect::SynchronousMemory, _) => HAS_SYNCHRONOUS_MEMORY.store(true, Relaxed),
        (Effect::Stops(why), _) => stop(why),
        _ => {}
    }
    if rule.is_wait { process::take_error() } else { Ok(()) }
}

/// Sends what is held, and holds nothing from now on.
pub fn stop(why: &str) {
    process::stop(why);
    lanes::cut(lanes::ALL, "the end of batching", false);
}
