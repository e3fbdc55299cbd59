//! Ctrl-C. During a run, each further press stops it more forcefully. At any other moment it ends the process.

use std::sync::Mutex;

use graphlaunch::{Device, ErrorKind};
use graphlaunch_runtime::lock;
use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;

use crate::console;
use crate::failure::Failure;

/// While there is a [`Watch`], its device and the number of presses.
static WATCHED: Mutex<Option<(Device, u32)>> = Mutex::new(None);

pub fn listen() {
    // If this fails, Ctrl-C still ends the process, only without a message.
    if let Ok(mut signals) = Signals::new([SIGINT]) {
        std::thread::spawn(move || signals.forever().for_each(|_| pressed()));
    }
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
    let status = Failure::new(ErrorKind::Interrupted, "stopped by Ctrl-C").report();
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
}

impl Drop for Watch {
    fn drop(&mut self) {
        *lock(&WATCHED) = None;
    }
}
