//! Loads CUPTI.

use std::ffi::{CStr, c_int};
use std::path::PathBuf;

use graphlaunch_runtime::backend::{BackendError, Failure, Result};
use graphlaunch_sys::cupti::{
    CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, CUPTI_SUCCESS, CUptiResult, functions,
};
use libloading::os::unix::{Library, RTLD_LAZY};

const RTLD_NOLOAD: c_int = 4;

pub(super) struct Cupti {
    pub subscribe: functions::cuptiSubscribe,
    pub unsubscribe: functions::cuptiUnsubscribe,
    pub enable: functions::cuptiEnableCallback,
    describe: functions::cuptiGetResultString,
}

fn unavailable(cause: impl std::fmt::Display) -> BackendError {
    BackendError::new(Failure::Unavailable, format!("cannot collect the code of captured kernels: {cause}"))
}

impl Cupti {
    /// The copy that the process has loaded, or else the one at the path that `find` gives.
    pub fn load(find: impl FnOnce() -> Option<PathBuf>) -> Result<Self> {
        // Two copies of CUPTI cannot share a process.
        let loaded = |major| {
            // SAFETY: a library that is loaded already runs no code.
            unsafe { Library::open(Some(&format!("libcupti.so.{major}")), RTLD_LAZY | RTLD_NOLOAD) }.ok()
        };
        let library = match (12..=14).rev().find_map(loaded) {
            Some(library) => library,
            None => {
                let remedy = "CUPTI was not found; `pip install nvidia-cuda-cupti`, or set GRAPHLAUNCH_CUPTI to its path";
                let path = find().ok_or_else(|| unavailable(remedy))?;
                // SAFETY: CUPTI's initialisers have no preconditions.
                unsafe { Library::open(Some(&path), RTLD_LAZY) }.map_err(|_| {
                    unavailable(format_args!(
                        "{} does not load; set GRAPHLAUNCH_CUPTI to CUPTI's path",
                        path.display()
                    ))
                })?
            }
        };
        // CUPTI stays hooked into the driver, so it is never unloaded.
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: each symbol's type is that of CUPTI's header.
        let functions = || unsafe {
            Some(Self {
                subscribe: *library.get("cuptiSubscribe").ok()?,
                unsubscribe: *library.get("cuptiUnsubscribe").ok()?,
                enable: *library.get("cuptiEnableCallback").ok()?,
                describe: *library.get("cuptiGetResultString").ok()?,
            })
        };
        functions().ok_or_else(|| {
            unavailable("the library that was found is not CUPTI; set GRAPHLAUNCH_CUPTI to its path")
        })
    }

    pub fn check(&self, status: CUptiResult) -> Result<()> {
        let mut text = c"an unknown error".as_ptr();
        match status {
            CUPTI_SUCCESS => Ok(()),
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => Err(unavailable(
                "a profiler or debugger has CUPTI, which serves one at a time; save in a process that has not been profiled",
            )),
            // SAFETY: CUPTI sets `text` to a static string, or leaves it.
            _ => Err(unavailable(format_args!("CUPTI says {}", unsafe {
                (self.describe)(status, &mut text);
                CStr::from_ptr(text).to_string_lossy()
            }))),
        }
    }
}
