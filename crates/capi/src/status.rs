//! Status codes, the last error, and the guard that keeps panics from crossing.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use graphlaunch::fronts_only::Site;
use graphlaunch::{ErrorKind, Result};

/// How a call ended. Later releases may add failures.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Status {
    /// It succeeded.
    GRAPHLAUNCH_OK = 0,
    /// An argument, a name, a period or a file is wrong.
    GRAPHLAUNCH_ERROR_INPUT = 1,
    /// A kernel's source does not compile, or its code cannot run on this device.
    GRAPHLAUNCH_ERROR_CODE = 2,
    /// The driver, the GPU or the compiler is missing or too old.
    GRAPHLAUNCH_ERROR_UNAVAILABLE = 3,
    /// There is not enough memory.
    GRAPHLAUNCH_ERROR_OUT_OF_MEMORY = 4,
    /// A kernel faulted, or the simulator caught it doing wrong.
    GRAPHLAUNCH_ERROR_FAULT = 5,
    /// The driver refused a call.
    GRAPHLAUNCH_ERROR_DRIVER = 6,
    /// A callback failed or did what a graph cannot hold, or a file could not be written.
    GRAPHLAUNCH_ERROR_OTHER = 7,
    /// graphlaunch has a fault of its own.
    GRAPHLAUNCH_ERROR_INTERNAL = 8,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A placeholder for the caller's line, which C does not give us. A line of this library would only mislead.
fn no_site() -> Site {
    Site::new("C", 0)
}

/// Runs the body of the C function `name`, and turns an error or a panic into a status.
pub(crate) fn guard(name: &str, body: impl FnOnce() -> Result<()>) -> Status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(|| Site::with_caller(no_site, body))) {
        Ok(Ok(())) => return Status::GRAPHLAUNCH_OK,
        Ok(Err(error)) => {
            let message = error.to_string().replace(&format!("{}: ", no_site()), "");
            // A loop is on a CUDA stream, so the simulator is no remedy for it.
            let useless = if name.starts_with("graphlaunch_loop") {
                ", or use the simulator, device `cpu`"
            } else {
                ""
            };
            (status_of(error.kind()), message.strip_suffix(useless).unwrap_or(&message).into())
        }
        Err(panic) => {
            let text =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            (Status::GRAPHLAUNCH_ERROR_INTERNAL, format!("internal error: {}", text.unwrap_or("no message")))
        }
    };
    // A C++ destructor may call in after thread-local storage has been destroyed.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&format!("{name}: {message}"))));
    status
}

fn status_of(kind: ErrorKind) -> Status {
    match kind {
        ErrorKind::Input => Status::GRAPHLAUNCH_ERROR_INPUT,
        ErrorKind::Code => Status::GRAPHLAUNCH_ERROR_CODE,
        ErrorKind::Unavailable => Status::GRAPHLAUNCH_ERROR_UNAVAILABLE,
        ErrorKind::OutOfMemory => Status::GRAPHLAUNCH_ERROR_OUT_OF_MEMORY,
        ErrorKind::Fault => Status::GRAPHLAUNCH_ERROR_FAULT,
        ErrorKind::Driver => Status::GRAPHLAUNCH_ERROR_DRIVER,
        _ => Status::GRAPHLAUNCH_ERROR_OTHER,
    }
}

/// The cause and the remedy of this thread's last failure, or "". It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn graphlaunch_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn graphlaunch_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        let status = guard("call", || panic!("lost {}", "\0"));
        assert!(matches!(status, Status::GRAPHLAUNCH_ERROR_INTERNAL));
        assert_eq!(LAST_ERROR.take(), c"call: internal error: lost \\0");
    }
}
