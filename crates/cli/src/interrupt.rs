//! Ctrl-C and requests to terminate.
//!
//! During a run, each further Ctrl-C stops it more forcefully. At any other moment it ends the process. A file that is
//! being written then keeps its old content, and temporary files are deleted.

use std::ffi::c_int;
use std::sync::Mutex;

use graphlaunch::{Device, ErrorKind};
use graphlaunch_runtime::lock;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::console;
use crate::failure::{Failure, Result};

/// While there is a [`Watch`], its device and the number of presses.
static WATCHED: Mutex<Option<(Device, u32)>> = Mutex::new(None);

pub fn listen() {
    // Under `nohup`, a hang-up must stay ignored.
    let terminations = [SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal));
    // If this fails, the signals still end the process, only without a message or a clean-up.
    if let Ok(mut signals) = Signals::new(terminations.chain([SIGINT])) {
        let handle = |signal| if signal == SIGINT { pressed() } else { terminate(signal) };
        std::thread::spawn(move || signals.forever().for_each(handle));
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with a null second argument the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn remove_temporary_files() {
    graphlaunch_arrays::abandon_drafts();
    graphlaunch_nvrtc::abandon_scratch();
}

/// Ends the process by `signal` itself, so that its parent sees the cause.
fn terminate(signal: c_int) {
    remove_temporary_files();
    // This fails only for an unknown signal.
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

fn stopped() -> Failure {
    Failure::new(ErrorKind::Interrupted, "stopped by Ctrl-C")
}

fn pressed() {
    if let Some((device, presses)) = &mut *lock(&WATCHED) {
        *presses += 1;
        match presses {
            1 => return console::note("stopping after this batch; press Ctrl-C again to stop at once"),
            2 if device.is_simulator() => return device.interrupt(),
            _ => {}
        }
    }
    remove_temporary_files();
    let status = stopped().report();
    // SAFETY: this has no preconditions. `exit` would run the driver's handlers, which wait for kernels.
    unsafe { libc::_exit(status as i32) }
}

/// While this lives, the first Ctrl-C is only a request to stop.
pub struct Watch(());

impl Watch {
    pub fn new(device: &Device) -> Self {
        *lock(&WATCHED) = Some((device.clone(), 0));
        Self(())
    }

    pub fn is_asked_to_stop(&self) -> bool {
        lock(&WATCHED).as_ref().is_some_and(|(_, presses)| *presses > 0)
    }

    /// Ends the watch, and fails if Ctrl-C was pressed during it.
    pub fn finish(self) -> Result<()> {
        let watched = lock(&WATCHED).take();
        if watched.is_some_and(|(_, presses)| presses > 0) { Err(stopped()) } else { Ok(()) }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        *lock(&WATCHED) = None;
    }
}
