//! Loads and starts the driver, once for the process.

use std::ffi::{c_char, c_uint};
use std::sync::OnceLock;

use graphlaunch_runtime::backend::{BackendError, Failure, Result};

use crate::api::Api;
use crate::sys;

/// The oldest driver that has edge data, conditional nodes and parameter queries.
pub const MINIMUM_VERSION: u32 = 12_040;

pub(crate) struct Driver {
    pub api: Api,
    pub version: u32,
    pub log: Option<Log>,
    _library: libloading::Library,
}

/// The functions that read the driver's log of errors, which came with CUDA 12.9.
#[derive(Clone, Copy)]
pub(crate) struct Log {
    pub current: unsafe extern "C" fn(position: *mut c_uint, flags: c_uint) -> sys::CUresult,
    pub dump: unsafe extern "C" fn(
        from: *mut c_uint,
        text: *mut c_char,
        length: *mut usize,
        flags: c_uint,
    ) -> sys::CUresult,
}

fn unavailable(message: impl Into<String>) -> BackendError {
    BackendError::new(Failure::Unavailable, message)
}

pub(crate) fn driver() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    DRIVER.get_or_init(load).as_ref().map_err(Clone::clone)
}

fn load() -> Result<Driver> {
    // SAFETY: the driver's initialisers have no preconditions.
    let library = unsafe { libloading::Library::new("libcuda.so.1") }.map_err(|_| {
        unavailable("no NVIDIA driver was found (libcuda.so.1 does not load); install driver 550 or later, or use the simulator, device `cpu`")
    })?;
    let mut version = 0;
    // SAFETY: every driver has this function with this type, and it needs no initialisation.
    unsafe {
        if let Ok(get_version) = library.get::<sys::functions::cuDriverGetVersion>("cuDriverGetVersion") {
            get_version(&mut version);
        }
    }
    let version = version as u32;
    if version < MINIMUM_VERSION {
        return Err(unavailable(format!(
            "the NVIDIA driver supports CUDA {}.{}, but 12.4 is needed; update it to 550 or later, or use the simulator, device `cpu`",
            version / 1000,
            version % 1000 / 10
        )));
    }
    // SAFETY: this is the driver, and `Driver` keeps it loaded for the life of the process.
    let api = unsafe { Api::find(&library) }.map_err(|name| {
        unavailable(format!("the NVIDIA driver lacks {name}; install driver 550 or later"))
    })?;
    // SAFETY: these are the types of the driver's header.
    let log = unsafe { library.get("cuLogsCurrent").ok().zip(library.get("cuLogsDumpToMemory").ok()) };
    let log = log.map(|(current, dump)| Log { current: *current, dump: *dump });
    let driver = Driver { api, version, log, _library: library };
    // SAFETY: the flags must be 0.
    let status = unsafe { (driver.api.cuInit)(0) };
    driver.check(status, "start the NVIDIA driver").map_err(|error| unavailable(error.message))?;
    Ok(driver)
}

/// The CUDA version of the driver, as 13000 for 13.0.
pub fn driver_version() -> Result<u32> {
    Ok(driver()?.version)
}

/// The number of GPUs that this process can see.
pub fn device_count() -> Result<usize> {
    let (driver, mut count) = (driver()?, 0);
    // SAFETY: the pointer is to a local.
    driver.check(unsafe { (driver.api.cuDeviceGetCount)(&mut count) }, "count the GPUs")?;
    Ok(count as usize)
}
