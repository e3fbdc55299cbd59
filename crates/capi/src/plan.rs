//! Plans, before they are on a device.

use std::ffi::c_char;

use graphlaunch::Device;

use crate::executable::Executable;
use crate::pointers::{file, hand_out, take_back, target, text};
use crate::status::{Status, guard};

/// A plan that has been read, and needs no device yet.
pub struct Plan(graphlaunch::Plan);

/// Reads the plan at `path`. It is a program: open only what you would run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_open(path: *const c_char, plan: *mut *mut Plan) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_plan_open", || unsafe {
        hand_out(plan, "plan", || Ok(Plan(graphlaunch::Plan::open(file(path, "path")?)?)))
    })
}

/// Replaces one of the plan's constants by a number or an expression, such as "64".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_set(
    plan: *mut Plan,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_plan_set", || unsafe {
        target(plan, "plan")?.0.set(text(name, "name")?, text(value, "value")?)
    })
}

/// Makes a buffer start with the contents of a .npy or text file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_input(
    plan: *mut Plan,
    buffer: *const c_char,
    path: *const c_char,
) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_plan_input", || unsafe {
        target(plan, "plan")?.0.input(text(buffer, "buffer")?, file(path, "path")?)
    })
}

/// Makes the plan's buffers on `device` and compiles it. Nothing runs, and the plan may then be freed.
/// `device` is "cuda", "cuda:N", "cpu" for the simulator, or "auto" for a GPU if there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_load(
    plan: *const Plan,
    device: *const c_char,
    executable: *mut *mut Executable,
) -> Status {
    // SAFETY: the caller vouches for the pointers, and for the plan as for a program.
    guard("graphlaunch_plan_load", || unsafe {
        hand_out(executable, "executable", || {
            let plan = plan.as_ref().ok_or_else(|| crate::pointers::null("plan"))?;
            Executable::new(plan.0.load(&Device::open(text(device, "device")?)?)?)
        })
    })
}

/// Frees a plan. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_free(plan: *mut Plan) {
    // SAFETY: the caller vouches for the handle.
    guard("graphlaunch_plan_free", || unsafe { take_back(plan) });
}
