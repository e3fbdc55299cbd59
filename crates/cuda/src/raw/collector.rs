//! Collects cubins through CUPTI, since no driver call gives a module's code back.
//!
//! CUPTI shows a cubin when its module is loaded, and again whenever one of its kernels is launched
//! outside a graph. It does not say whose it is, but the driver call around it does. So a kernel is tied
//! to its cubin by handle, and never by its name, which may stand in several.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use graphlaunch_runtime::backend::{BackendError, Failure, Result};
use graphlaunch_runtime::lock;
use libloading::os::unix::{Library, RTLD_LAZY};

use super::Kernel;
use crate::Gpu;
use crate::sys::{Handle, NULL};

const DRIVER_CALLS: c_int = 1;
const RESOURCES: c_int = 3;
const MODULE_LOADED: u32 = 6;
const MODULE_UNLOADING: u32 = 7;
const MODULE_IN_USE: u32 = 8;
/// `cuModuleLoad` and its like, whose first parameter receives the module.
const LOADS: [u32; 4] = [18, 19, 20, 21];
/// `cuLaunchKernel` and `cuLaunchCooperativeKernel`, whose first parameter is the kernel.
const LAUNCHES: [u32; 4] = [307, 442, 477, 478];
/// `cuLaunchKernelEx`, whose second is.
const CONFIGURED_LAUNCHES: [u32; 2] = [652, 653];
const OTHER_SUBSCRIBER: c_int = 39;
const RTLD_NOLOAD: c_int = 4;

/// The start of `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    is_exit: c_int,
    name: *const c_char,
    params: *const usize,
    status: *const c_int,
}

/// `CUpti_ResourceData`, about a module.
#[repr(C)]
struct Resource {
    context: usize,
    unused: usize,
    module: *const ModuleResource,
}

#[repr(C)]
struct ModuleResource {
    id: u32,
    size: usize,
    cubin: *const u8,
}

/// A module: its context, and CUPTI's number for it.
type ModuleId = (usize, u32);

#[derive(Default)]
struct Heard {
    cubins: HashMap<ModuleId, Arc<[u8]>>,
    /// By context, and `CUmodule`, `CUfunction` or `CUkernel`.
    owners: HashMap<(usize, usize), ModuleId>,
}

static HEARD: LazyLock<Mutex<Heard>> = LazyLock::new(Mutex::default);

/// What a thread is doing in the driver.
#[derive(Clone, Copy)]
enum Doing {
    Nothing,
    /// It holds the module, once CUPTI has shown that.
    Loading(Option<ModuleId>),
    Launching(usize),
}

thread_local! {
    static DOING: Cell<Doing> = const { Cell::new(Doing::Nothing) };
}

/// # Safety
/// `data` must be what CUPTI passes for this domain and id.
unsafe extern "C" fn hear(_: *mut c_void, domain: c_int, id: u32, data: *const c_void) {
    // SAFETY: only the ids above are switched on, and those have these layouts.
    unsafe {
        match domain {
            DRIVER_CALLS => hear_call(id, &*data.cast()),
            RESOURCES => hear_module(id, &*data.cast()),
            _ => {}
        }
    }
}

/// # Safety
/// As for [`hear`].
unsafe fn hear_call(id: u32, call: &Call) {
    // SAFETY: the parameters are those of the call, and a load that has succeeded has written its module.
    unsafe {
        if call.is_exit == 0 {
            let kernel = || *call.params.add(usize::from(CONFIGURED_LAUNCHES.contains(&id)));
            DOING.set(if LOADS.contains(&id) { Doing::Loading(None) } else { Doing::Launching(kernel()) });
        } else if let Doing::Loading(Some(module)) = DOING.replace(Doing::Nothing)
            && *call.status == 0
        {
            lock(&HEARD).owners.insert((module.0, *(*call.params as *const usize)), module);
        }
    }
}

/// # Safety
/// As for [`hear`].
unsafe fn hear_module(event: u32, resource: &Resource) {
    // SAFETY: the caller vouches for the pointer.
    let Some(module) = (unsafe { resource.module.as_ref() }) else { return };
    let (id, mut heard) = ((resource.context, module.id), lock(&HEARD));
    match (event, DOING.get()) {
        (MODULE_UNLOADING, _) => {
            heard.cubins.remove(&id);
            return heard.owners.retain(|_, owner| *owner != id);
        }
        _ if module.cubin.is_null() => return,
        (MODULE_LOADED, Doing::Loading(_)) => DOING.set(Doing::Loading(Some(id))),
        (MODULE_IN_USE, Doing::Launching(kernel)) => drop(heard.owners.insert((id.0, kernel), id)),
        _ => return,
    }
    // SAFETY: the cubin has this size, and lasts as long as the callback.
    heard
        .cubins
        .entry(id)
        .or_insert_with(|| unsafe { std::slice::from_raw_parts(module.cubin, module.size) }.into());
}

type Callback = unsafe extern "C" fn(*mut c_void, c_int, u32, *const c_void);

#[derive(Clone, Copy)]
struct Cupti {
    subscribe: unsafe extern "C" fn(*mut Handle, Callback, *mut c_void) -> c_int,
    unsubscribe: unsafe extern "C" fn(Handle) -> c_int,
    enable: unsafe extern "C" fn(u32, Handle, c_int, u32) -> c_int,
    describe: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
}

fn unavailable(cause: impl std::fmt::Display) -> BackendError {
    BackendError::new(Failure::Unavailable, format!("cannot collect the code of captured kernels: {cause}"))
}

impl Cupti {
    fn load(find: impl FnOnce() -> Option<PathBuf>) -> Result<Self> {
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

    fn check(&self, status: c_int) -> Result<()> {
        let mut text = c"an unknown error".as_ptr();
        match status {
            0 => Ok(()),
            OTHER_SUBSCRIBER => Err(unavailable(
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

/// The subscription, and the number of collectors that share it.
static SUBSCRIPTION: Mutex<Option<(Cupti, Handle, usize)>> = Mutex::new(None);

/// While one of these lives, the cubins that the process loads or launches are kept.
#[derive(Debug)]
pub struct Collector(());

impl Collector {
    /// Starts collecting. `find` gives CUPTI's path, if the process has not loaded it.
    pub fn start(find: impl FnOnce() -> Option<PathBuf>) -> Result<Self> {
        let mut subscription = lock(&SUBSCRIPTION);
        if let Some((.., count)) = &mut *subscription {
            *count += 1;
            return Ok(Self(()));
        }
        let (cupti, mut subscriber) = (Cupti::load(find)?, NULL);
        let calls = LOADS.iter().chain(&LAUNCHES).chain(&CONFIGURED_LAUNCHES).map(|id| (DRIVER_CALLS, *id));
        let mut wanted =
            calls.chain([MODULE_LOADED, MODULE_UNLOADING, MODULE_IN_USE].map(|id| (RESOURCES, id)));
        // SAFETY: the callback reads only what is switched on here.
        unsafe {
            cupti.check((cupti.subscribe)(&mut subscriber, hear, std::ptr::null_mut()))?;
            let enabled =
                wanted.try_for_each(|(domain, id)| cupti.check((cupti.enable)(1, subscriber, domain, id)));
            enabled.inspect_err(|_| _ = (cupti.unsubscribe)(subscriber))?;
        }
        *subscription = Some((cupti, subscriber, 1));
        Ok(Self(()))
    }

    /// The cubin of `kernel`, if it was loaded or launched while a collector lived.
    pub fn heard(&self, gpu: &Gpu, kernel: &Kernel) -> Option<Arc<[u8]>> {
        let heard = lock(&HEARD);
        let handles =
            [kernel.module, kernel.function, kernel.in_library].into_iter().filter(|handle| *handle != 0);
        handles
            .filter_map(|handle| heard.owners.get(&(gpu.context.handle.0, handle)))
            .find_map(|id| heard.cubins.get(id))
            .cloned()
    }

    /// The cubins of libraries' kernels, however long ago those were loaded: a library is loaded again
    /// for each context, so they are asked for in a new one. No two of `kernels` may share a module.
    ///
    /// # Safety
    /// Their libraries must be alive.
    pub unsafe fn reload(&self, gpu: &Gpu, kernels: &[&Kernel]) -> Result<Vec<Option<Arc<[u8]>>>> {
        let (context, mut spare) = (&gpu.context, NULL);
        let mut cubins = Vec::new();
        // SAFETY: the caller vouches for the kernels. The new context is current from its creation to its
        // end, and nothing of it is kept.
        context.call_aside("open a second context, to read the code of captured kernels", |api| unsafe {
            let status = (api.cuCtxCreate_v2)(&mut spare, 0, context.device);
            if status != 0 {
                return status;
            }
            for kernel in kernels {
                let mut function = NULL;
                DOING.set(Doing::Loading(None));
                (api.cuKernelGetFunction)(&mut function, Handle(kernel.in_library));
                cubins.push(match DOING.replace(Doing::Nothing) {
                    Doing::Loading(Some(module)) => lock(&HEARD).cubins.get(&module).cloned(),
                    _ => None,
                });
            }
            (api.cuCtxDestroy_v2)(spare)
        })?;
        Ok(cubins)
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let mut subscription = lock(&SUBSCRIPTION);
        let Some((cupti, subscriber, count)) = &mut *subscription else { return };
        *count -= 1;
        if *count == 0 {
            // SAFETY: the subscription is ours.
            unsafe { (cupti.unsubscribe)(*subscriber) };
            // Unloads are no longer heard, so the handles may come to mean other modules.
            (*subscription, *lock(&HEARD)) = (None, Heard::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTEXT: usize = 0x1000;

    fn show(event: u32, id: u32, cubin: &[u8]) {
        let module = ModuleResource { id, size: cubin.len(), cubin: cubin.as_ptr() };
        // SAFETY: the data is as CUPTI's.
        unsafe { hear_module(event, &Resource { context: CONTEXT, unused: 0, module: &module }) }
    }

    fn call(id: u32, params: &[usize], inside: impl FnOnce()) {
        let call = |is_exit| Call { is_exit, name: std::ptr::null(), params: params.as_ptr(), status: &0 };
        // SAFETY: the data is as CUPTI's.
        unsafe {
            hear_call(id, &call(0));
            inside();
            hear_call(id, &call(1));
        }
    }

    fn cubin_of(handle: usize) -> Option<Vec<u8>> {
        let heard = lock(&HEARD);
        Some(heard.cubins[heard.owners.get(&(CONTEXT, handle))?].to_vec())
    }

    #[test]
    fn a_cubin_belongs_to_the_handle_of_the_call_around_it_until_it_is_unloaded() {
        let module = 0xa0usize;
        call(LOADS[1], &[&raw const module as usize], || show(MODULE_LOADED, 1, b"first"));
        call(LAUNCHES[0], &[0xb0], || show(MODULE_IN_USE, 2, b"second"));
        call(CONFIGURED_LAUNCHES[0], &[0xdead, 0xc0], || {
            show(MODULE_LOADED, 3, b"the driver's own");
            show(MODULE_IN_USE, 4, b"third");
        });
        show(MODULE_IN_USE, 5, b"nobody's");
        assert_eq!(
            [0xa0, 0xb0, 0xc0].map(|handle| cubin_of(handle).unwrap()),
            [&b"first"[..], b"second", b"third"]
        );
        assert_eq!(lock(&HEARD).cubins.len(), 3);

        show(MODULE_UNLOADING, 2, b"second");
        assert_eq!((cubin_of(0xb0), lock(&HEARD).cubins.len()), (None, 2));
    }
}
