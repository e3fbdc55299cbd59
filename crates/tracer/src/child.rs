//! Runs the traced program so that the signals which end it do not end this process before it has written the
//! report.

use std::ffi::{c_int, c_void};
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, mem, ptr};

const PASSED_ON: [c_int; 6] =
    [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2];

static CHILD: AtomicI32 = AtomicI32::new(0);

/// Runs `command` to its end. Meanwhile the signals that would end this process go to it.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    // A process has one set of handlers.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();

    // Started first, so that the program inherits the signals that we were told to ignore.
    let mut child = command.spawn()?;
    CHILD.store(child.id().cast_signed(), Ordering::SeqCst);
    // SAFETY: all zeros is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = pass_on as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
    let before = PASSED_ON.map(|signal| {
        let mut before = action;
        // SAFETY: both pointers are valid, and the handler makes only calls that a handler may.
        unsafe { libc::sigaction(signal, &action, &mut before) };
        (signal, before)
    });

    let status = child.wait();
    CHILD.store(0, Ordering::SeqCst);
    for (signal, before) in before {
        // SAFETY: this is the action that the system gave us.
        unsafe { libc::sigaction(signal, &before, ptr::null_mut()) };
    }
    status
}

extern "C" fn pass_on(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let child = CHILD.load(Ordering::SeqCst);
    // SAFETY: with `SA_SIGINFO` the system passes a valid `info`.
    let from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL;
    // A terminal has signalled the program too.
    if child > 0 && !from_terminal {
        // SAFETY: this has no preconditions.
        unsafe { libc::kill(child, signal) };
    }
}
