//! Keeps the cubins that CUPTI's callbacks show, each under the handles of the driver call around it.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, LazyLock, Mutex};

use graphlaunch_runtime::lock;
use graphlaunch_sys::cupti::{
    self, CUPTI_CB_DOMAIN_DRIVER_API as DRIVER_CALLS, CUPTI_CB_DOMAIN_RESOURCE as RESOURCES,
    CUPTI_CBID_RESOURCE_MODULE_LOADED as MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_PROFILED as MODULE_IN_USE,
    CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING as MODULE_UNLOADING, CUpti_CallbackData, CUpti_CallbackDomain,
    CUpti_CallbackId, CUpti_ModuleResourceData, CUpti_ResourceData,
};

use crate::sys::{CUDA_SUCCESS, CUresult};

/// The calls whose first parameter receives a module.
const LOADS: [CUpti_CallbackId; 4] = [
    cupti::CUPTI_DRIVER_TRACE_CBID_cuModuleLoad,
    cupti::CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData,
    cupti::CUPTI_DRIVER_TRACE_CBID_cuModuleLoadDataEx,
    cupti::CUPTI_DRIVER_TRACE_CBID_cuModuleLoadFatBinary,
];
/// The calls whose first parameter is a kernel.
const LAUNCHES: [CUpti_CallbackId; 4] = [
    cupti::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
    cupti::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
    cupti::CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel,
    cupti::CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz,
];
/// The calls whose second parameter is.
const CONFIGURED_LAUNCHES: [CUpti_CallbackId; 2] =
    [cupti::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, cupti::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz];

/// The callbacks that [`on_callback`] can read.
pub(super) fn wanted_callbacks() -> impl Iterator<Item = (CUpti_CallbackDomain, CUpti_CallbackId)> {
    let calls = LOADS.into_iter().chain(LAUNCHES).chain(CONFIGURED_LAUNCHES).map(|id| (DRIVER_CALLS, id));
    calls.chain([MODULE_LOADED, MODULE_UNLOADING, MODULE_IN_USE].map(|id| (RESOURCES, id)))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ModuleKey {
    context: usize,
    /// CUPTI's number for the module.
    id: u32,
}

#[derive(Default)]
pub(super) struct Cubins {
    of_modules: HashMap<ModuleKey, Arc<[u8]>>,
    /// By context, and `CUmodule`, `CUfunction` or `CUkernel`.
    modules_of_handles: HashMap<(usize, usize), ModuleKey>,
}

impl Cubins {
    pub fn of_handle(&self, context: usize, handle: usize) -> Option<Arc<[u8]>> {
        self.of_modules.get(self.modules_of_handles.get(&(context, handle))?).cloned()
    }
}

pub(super) static CUBINS: LazyLock<Mutex<Cubins>> = LazyLock::new(Mutex::default);

/// The driver call that a thread is in.
#[derive(Clone, Copy)]
enum DriverCall {
    None,
    /// It holds the module, once CUPTI has shown that.
    Load(Option<ModuleKey>),
    /// It holds the kernel's handle.
    Launch(usize),
}

thread_local! {
    static CURRENT_CALL: Cell<DriverCall> = const { Cell::new(DriverCall::None) };
}

/// The cubin that `load`, a driver call on this thread, loads.
pub(super) fn loaded_by(load: impl FnOnce()) -> Option<Arc<[u8]>> {
    CURRENT_CALL.set(DriverCall::Load(None));
    load();
    let DriverCall::Load(Some(module)) = CURRENT_CALL.replace(DriverCall::None) else { return None };
    lock(&CUBINS).of_modules.get(&module).cloned()
}

/// # Safety
/// `data` must be what CUPTI passes for one of the [`wanted_callbacks`].
pub(super) unsafe extern "C" fn on_callback(
    _: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: those callbacks have these layouts.
    unsafe {
        match domain {
            DRIVER_CALLS => on_driver_call(id, &*data.cast()),
            RESOURCES => on_module_event(id, &*data.cast()),
            _ => {}
        }
    }
}

/// # Safety
/// As for [`on_callback`].
unsafe fn on_driver_call(id: CUpti_CallbackId, call: &CUpti_CallbackData) {
    let params = call.functionParams.cast::<usize>();
    // SAFETY: the parameters are those of the call, and a load that has succeeded has written its module.
    unsafe {
        if call.callbackSite == cupti::CUPTI_API_ENTER {
            let kernel = || *params.add(usize::from(CONFIGURED_LAUNCHES.contains(&id)));
            CURRENT_CALL.set(if LOADS.contains(&id) {
                DriverCall::Load(None)
            } else {
                DriverCall::Launch(kernel())
            });
        } else if let DriverCall::Load(Some(module)) = CURRENT_CALL.replace(DriverCall::None)
            && *call.functionReturnValue.cast::<CUresult>() == CUDA_SUCCESS
        {
            lock(&CUBINS).modules_of_handles.insert((module.context, *(*params as *const usize)), module);
        }
    }
}

/// # Safety
/// As for [`on_callback`].
unsafe fn on_module_event(event: CUpti_CallbackId, resource: &CUpti_ResourceData) {
    // SAFETY: the caller vouches for the pointer.
    let Some(module) = (unsafe { resource.resourceDescriptor.cast::<CUpti_ModuleResourceData>().as_ref() })
    else {
        return;
    };
    let (key, mut cubins) =
        (ModuleKey { context: resource.context as usize, id: module.moduleId }, lock(&CUBINS));
    match (event, CURRENT_CALL.get()) {
        (MODULE_UNLOADING, _) => {
            cubins.of_modules.remove(&key);
            return cubins.modules_of_handles.retain(|_, owner| *owner != key);
        }
        _ if module.pCubin.is_null() => return,
        (MODULE_LOADED, DriverCall::Load(_)) => CURRENT_CALL.set(DriverCall::Load(Some(key))),
        (MODULE_IN_USE, DriverCall::Launch(kernel)) => {
            cubins.modules_of_handles.insert((key.context, kernel), key);
        }
        _ => return,
    }
    // SAFETY: the cubin has this size, and lasts as long as the callback.
    let cubin = || unsafe { std::slice::from_raw_parts(module.pCubin.cast(), module.cubinSize) }.into();
    cubins.of_modules.entry(key).or_insert_with(cubin);
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTEXT: usize = 0x1000;

    fn show(event: u32, id: u32, cubin: &[u8]) {
        let mut module = CUpti_ModuleResourceData {
            moduleId: id,
            cubinSize: cubin.len(),
            pCubin: cubin.as_ptr().cast(),
            ..Default::default()
        };
        let resource = CUpti_ResourceData {
            context: CONTEXT as _,
            resourceDescriptor: (&raw mut module).cast(),
            ..Default::default()
        };
        // SAFETY: the data is as CUPTI's.
        unsafe { on_module_event(event, &resource) }
    }

    fn call(id: u32, params: &[usize], inside: impl FnOnce()) {
        let mut status = CUDA_SUCCESS;
        let call = CUpti_CallbackData {
            functionParams: params.as_ptr().cast(),
            functionReturnValue: (&raw mut status).cast(),
            ..Default::default()
        };
        // SAFETY: the data is as CUPTI's.
        unsafe {
            on_driver_call(id, &CUpti_CallbackData { callbackSite: cupti::CUPTI_API_ENTER, ..call });
            inside();
            on_driver_call(id, &CUpti_CallbackData { callbackSite: cupti::CUPTI_API_EXIT, ..call });
        }
    }

    fn cubin_of(handle: usize) -> Option<Vec<u8>> {
        lock(&CUBINS).of_handle(CONTEXT, handle).map(|cubin| cubin.to_vec())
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
        assert_eq!(lock(&CUBINS).of_modules.len(), 3);

        show(MODULE_UNLOADING, 2, b"second");
        assert_eq!((cubin_of(0xb0), lock(&CUBINS).of_modules.len()), (None, 2));
    }
}
