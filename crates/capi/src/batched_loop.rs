//! The call that batches an existing loop.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::sync::Arc;

use graphlaunch::Result;
use graphlaunch::fronts_only::{PeriodCheck, PeriodicLoop, input_error, run_periodic_loop};

use crate::pointers::null;
use crate::status::{Status, guard};

/// Queues step `i` on the loop's stream, and returns 0, or anything else to fail the loop.
///
/// IT MAY RUN FEWER TIMES THAN THERE ARE STEPS, more than once for one step, and out of order. So it must
/// only queue work, and that work must depend on `i % period` alone: no counter, no waiting, no output.
pub type StepCallback = Option<unsafe extern "C" fn(i: u64, data: *mut c_void) -> c_int>;

/// Does host work when `done` steps have finished, and returns 0, or anything else to fail the loop.
/// Setting `*stop` ends the loop without an error.
pub type HostCallback = Option<unsafe extern "C" fn(done: u64, stop: *mut bool, data: *mut c_void) -> c_int>;

/// Compare the first period with a few others, where loops tend to differ.
pub const GRAPHLAUNCH_CHECK_SAMPLE: u32 = 0;
/// Compare it with every other. That costs more than batching saves, so use it in tests.
pub const GRAPHLAUNCH_CHECK_ALL: u32 = 1;
/// Take the period on trust.
pub const GRAPHLAUNCH_CHECK_NONE: u32 = 2;

/// What else a loop can do. Zero is each field's default. Later releases add fields at the end.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LoopOptions {
    /// Set this to sizeof(graphlaunch_loop_options).
    pub size: u32,
    /// How the period is checked: a GRAPHLAUNCH_CHECK_ value.
    pub check: u32,
    /// Called on the caller's thread after every `host_every` steps, once the stream is idle.
    pub host: HostCallback,
    /// The steps between two calls of `host`.
    pub host_every: u64,
    /// The steps in a graph, rounded up to whole periods; 0 leaves it to the cost model. Set it where all
    /// ranks must launch alike, as with NCCL.
    pub batch: u64,
}

/// The caller's pointer, which only the caller's own thread ever uses.
#[derive(Clone, Copy)]
struct Data(*mut c_void);

// SAFETY: the loop calls back only on the thread that runs it, before it returns.
unsafe impl Send for Data {}
// SAFETY: as above.
unsafe impl Sync for Data {}

impl LoopOptions {
    const DEFAULT: Self =
        Self { size: 0, check: GRAPHLAUNCH_CHECK_SAMPLE, host: None, host_every: 0, batch: 0 };

    /// # Safety
    /// The pointer must be null, or to as many bytes as its first field says.
    unsafe fn read(options: *const Self) -> Result<Self> {
        if options.is_null() {
            return Ok(Self::DEFAULT);
        }
        // SAFETY: the caller vouches for the first field.
        let size = unsafe { (*options).size };
        if size as usize != size_of::<Self>() {
            return Err(input_error(format!(
                "`options->size` is {size}; set it to sizeof(graphlaunch_loop_options), from a header no newer than the library"
            )));
        }
        // SAFETY: the caller vouches for that size.
        Ok(unsafe { *options })
    }

    fn describe(&self, steps: u64, period: u64) -> Result<PeriodicLoop> {
        if self.host.is_some() != (self.host_every > 0) {
            return Err(input_error("`options->host` and `options->host_every` must be set together"));
        }
        let check = match self.check {
            GRAPHLAUNCH_CHECK_SAMPLE => PeriodCheck::Sample,
            GRAPHLAUNCH_CHECK_ALL => PeriodCheck::All,
            GRAPHLAUNCH_CHECK_NONE => PeriodCheck::Off,
            other => {
                return Err(input_error(format!(
                    "`options->check` is {other}, which is no GRAPHLAUNCH_CHECK_ value"
                )));
            }
        };
        if i64::try_from(steps).is_err() {
            return Err(input_error(format!("`steps` is {}, which is negative", steps.cast_signed())));
        }
        let if_set = |count: u64| (count > 0).then_some(count);
        Ok(PeriodicLoop {
            steps,
            period,
            pause_every: if_set(self.host_every),
            batch: if_set(self.batch),
            check,
        })
    }
}

/// Runs `for (i = 0; i < steps; i++) step(i, data)` as CUDA Graphs of many steps each.
///
/// Step `i + period` must queue the same work as step `i`, which is checked before any step runs. Like the
/// loop that it replaces, it returns when the work is queued. `stream` must not be the legacy default
/// stream. `options` may be NULL. With GRAPHLAUNCH_PLAIN=1 in the environment it makes no graph, and calls
/// `step` once for each step, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_loop(
    stream: *mut c_void,
    steps: u64,
    period: u64,
    step: StepCallback,
    data: *mut c_void,
    options: *const LoopOptions,
) -> Status {
    guard("graphlaunch_loop", || {
        // SAFETY: the caller vouches for the options.
        let options = unsafe { LoopOptions::read(options) }?;
        let (step, shared) = (step.ok_or_else(|| null("step"))?, Data(data));
        let enqueue = move |i| {
            let whole = shared;
            // SAFETY: the caller vouches for the callback and its data.
            match unsafe { step(i, whole.0) } {
                0 => Ok(()),
                status => Err(format!("the step callback returned {status} for step {i}")),
            }
        };
        let mut pause = |done| {
            let mut stop = false;
            // SAFETY: the caller vouches for the callback and its data, and `stop` is a local.
            match options.host.map_or(0, |host| unsafe { host(done, &mut stop, data) }) {
                0 if stop => Ok(ControlFlow::Break(())),
                0 => Ok(ControlFlow::Continue(())),
                status => Err(format!("the host callback returned {status} after {done} steps")),
            }
        };
        // SAFETY: the caller vouches for the stream, and for the memory as in the loop that this replaces.
        unsafe { run_periodic_loop(&options.describe(steps, period)?, stream, Arc::new(enqueue), &mut pause) }
    })
}
