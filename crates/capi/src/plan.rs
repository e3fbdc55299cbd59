//! Plans and archives, before they are on a device.

use std::ffi::{c_char, c_void};

use graphlaunch::fronts_only::{input_error, is_archive};
use graphlaunch::{Archive, Device};

use crate::entries::Entries;
use crate::executable::Executable;
use crate::pointers::{file, hand_out, null, take_back, target, text};
use crate::status::{Status, guard};

/// A plan or an archive that has been read, and needs no device yet.
pub struct Plan(Source);

enum Source {
    Plan(graphlaunch::Plan),
    Archive(Archive),
}

/// Reads the plan or the archive at `path`. Either is a program: open only what you would run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_open(path: *const c_char, plan: *mut *mut Plan) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_plan_open", || unsafe {
        hand_out(plan, "plan", || {
            Ok(Plan(match file(path, "path")? {
                path if is_archive(path) => Source::Archive(Archive::open(path)?),
                path => Source::Plan(graphlaunch::Plan::open(path)?),
            }))
        })
    })
}

/// Reads an archive from host memory, which it copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_from_archive(
    archive: *const c_void,
    bytes: usize,
    plan: *mut *mut Plan,
) -> Status {
    // SAFETY: the caller vouches for the pointers and the length.
    guard("graphlaunch_plan_from_archive", || unsafe {
        hand_out(plan, "plan", || {
            if archive.is_null() {
                return Err(null("archive"));
            }
            let copy = std::slice::from_raw_parts(archive.cast::<u8>(), bytes).to_vec();
            Ok(Plan(Source::Archive(Archive::from_bytes(copy)?)))
        })
    })
}

/// Sets a plan's constant, or the first value of an archive's parameter, to a number such as "64".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_set(
    plan: *mut Plan,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    guard("graphlaunch_plan_set", || {
        // SAFETY: the caller vouches for the pointers.
        let (plan, name, value) =
            unsafe { (target(plan, "plan")?, text(name, "name")?, text(value, "value")?) };
        match &mut plan.0 {
            Source::Plan(plan) => plan.set(name, value),
            Source::Archive(archive) => archive.set(name, value),
        }
    })
}

/// Makes a buffer start with the contents of a .npy, .npz, .safetensors or text file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_input(
    plan: *mut Plan,
    buffer: *const c_char,
    path: *const c_char,
) -> Status {
    guard("graphlaunch_plan_input", || {
        // SAFETY: the caller vouches for the pointers.
        let (plan, buffer, path) =
            unsafe { (target(plan, "plan")?, text(buffer, "buffer")?, file(path, "path")?) };
        match &mut plan.0 {
            Source::Plan(plan) => plan.input(buffer, path),
            Source::Archive(archive) => archive.input(buffer, path),
        }
    })
}

/// Names the folder that an archive's `save` steps may write in. Without one, such an archive does not load.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_save_into(plan: *mut Plan, folder: *const c_char) -> Status {
    guard("graphlaunch_plan_save_into", || {
        // SAFETY: the caller vouches for the pointers.
        let (plan, folder) = unsafe { (target(plan, "plan")?, file(folder, "folder")?) };
        let Source::Archive(archive) = &mut plan.0 else {
            return Err(input_error("this is for archives; a plan's `save` steps write beside the plan"));
        };
        archive.save_into(folder);
        Ok(())
    })
}

/// Makes the buffers on `device` and compiles. Nothing runs, and the plan may then be freed.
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
            let (plan, device) =
                (plan.as_ref().ok_or_else(|| null("plan"))?, Device::open(text(device, "device")?)?);
            Executable::new(match &plan.0 {
                Source::Plan(plan) => plan.load(&device)?,
                Source::Archive(archive) => archive.load(&device)?,
            })
        })
    })
}

/// Puts the weights and the state of an archive's entries on `device`. An entry's code is loaded when it is first
/// called. An archive without entries has one, called "main". The plan may then be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_load_entries(
    plan: *const Plan,
    device: *const c_char,
    entries: *mut *mut Entries,
) -> Status {
    // SAFETY: the caller vouches for the pointers, and for the archive as for a program.
    guard("graphlaunch_plan_load_entries", || unsafe {
        hand_out(entries, "entries", || {
            let Source::Archive(archive) = &plan.as_ref().ok_or_else(|| null("plan"))?.0 else {
                return Err(input_error("this is for archives; a plan has no entries"));
            };
            let device = Device::open(text(device, "device")?)?;
            Ok(Entries::new(archive.load_entries(&device)?, device))
        })
    })
}

/// Frees a plan. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_plan_free(plan: *mut Plan) {
    // SAFETY: the caller vouches for the handle.
    guard("graphlaunch_plan_free", || unsafe { take_back(plan) });
}
