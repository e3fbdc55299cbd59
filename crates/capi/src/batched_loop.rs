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
/// It is the loop's body: it is called once for each step, in order, unless the option `check` asks for
/// replays. It must only queue work, and not wait for the GPU.
pub type StepCallback = Option<unsafe extern "C" fn(i: u64, data: *mut c_void) -> c_int>;

/// Does host work when `done` steps have finished, and returns 0, or anything else to fail the loop.
/// Setting `*stop` ends the loop without an error.
pub type HostCallback = Option<unsafe extern "C" fn(done: u64, stop: *mut bool, data: *mut c_void) -> c_int>;

/// The default: call the step callback for every step. Despite its name, it samples nothing.
pub const GRAPHLAUNCH_CHECK_SAMPLE: u32 = 0;
/// The same.
pub const GRAPHLAUNCH_CHECK_ALL: u32 = 1;
/// As GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY, but take the period on trust.
pub const GRAPHLAUNCH_CHECK_NONE: u32 = 2;
/// Compare the first period with a few others, and replay one batch for all steps. THE STEP CALLBACK THEN RUNS
/// FEWER TIMES THAN THERE ARE STEPS, more than once for some, and out of order. Its work must depend on
/// `i % period` alone: what differs in a step that is not compared is silently lost.
pub const GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY: u32 = 3;

/// What else a loop can do. Zero is each field's default. Later releases add fields at the end.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LoopOptions {
    /// Set this to sizeof(graphlaunch_loop_options).
    pub size: u32,
    /// Whether steps are called or replayed: a GRAPHLAUNCH_CHECK_ value.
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

    fn describe(&self, steps: u64, period: u64, flag: Option<u64>) -> Result<PeriodicLoop> {
        if self.host.is_some() != (self.host_every > 0) {
            return Err(input_error(
                "the host callback and its `every`, which is at least 1, must be set together",
            ));
        }
        let check = match self.check {
            GRAPHLAUNCH_CHECK_SAMPLE | GRAPHLAUNCH_CHECK_ALL => PeriodCheck::EveryStep,
            GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY => PeriodCheck::Sample,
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
        if period == 0 {
            return Err(input_error(
                "the period must be at least 1: it is 1 if all steps launch the same, and 2 if two buffers alternate",
            ));
        }
        let if_set = |count: u64| (count > 0).then_some(count);
        Ok(PeriodicLoop {
            steps,
            period,
            pause_every: if_set(self.host_every),
            batch: if_set(self.batch),
            check,
            flag,
        })
    }
}

/// Runs `for (i = 0; i < steps; i++) step(i, data)` as CUDA Graphs of many steps each.
///
/// Steps may differ in anything, but batches are cheapest if step `i + period` launches the same kernels as step
/// `i`. Like the loop that it replaces, it returns when the work is queued. A step that cannot be captured is an
/// error, which says how many steps ran. `stream` must not be the legacy default stream, except after
/// graphlaunch_accelerate. `options` may be NULL. With GRAPHLAUNCH_PLAIN=1 in the environment it makes no graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_loop(
    stream: *mut c_void,
    steps: u64,
    period: u64,
    step: StepCallback,
    data: *mut c_void,
    options: *const LoopOptions,
) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_loop", || unsafe { run(stream, (steps, period, None), step, data, options) }.map(drop))
}

/// The same for at most `most` steps: it ends after the first that leaves `*flag` other than 0.
///
/// `flag` is a 32-bit integer in device memory. The call waits for the last step, and gives the number of steps
/// in `*done`, unless that is NULL. By default the host reads the flag after each step, since `step` is called
/// only for steps that run. With GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY, the whole loop runs on the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_loop_until(
    stream: *mut c_void,
    most: u64,
    period: u64,
    flag: *const c_void,
    step: StepCallback,
    data: *mut c_void,
    options: *const LoopOptions,
    done: *mut u64,
) -> Status {
    guard("graphlaunch_loop_until", || {
        let flag = Some(flag as u64).filter(|flag| *flag != 0).ok_or_else(|| null("flag"))?;
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            let steps = run(stream, (most, period, Some(flag)), step, data, options)?;
            done.as_mut().into_iter().for_each(|done| *done = steps);
        }
        Ok(())
    })
}

/// # Safety
/// The pointers must be as `graphlaunch_loop` says.
unsafe fn run(
    stream: *mut c_void,
    (steps, period, flag): (u64, u64, Option<u64>),
    step: StepCallback,
    data: *mut c_void,
    options: *const LoopOptions,
) -> Result<u64> {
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
    unsafe {
        run_periodic_loop(&options.describe(steps, period, flag)?, stream, Arc::new(enqueue), &mut pause)
    }
}
