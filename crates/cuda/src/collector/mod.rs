//! Collects cubins through CUPTI, since no driver call gives a module's code back.
//!
//! CUPTI shows a cubin when its module is loaded, and again whenever one of its kernels is launched
//! outside a graph. It does not say whose it is, but the driver call around it does. So a kernel is tied
//! to its cubin by handle, and never by its name, which may stand in several.

mod cubins;
mod cupti;

use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use graphlaunch_ir::captured::Kernel;
use graphlaunch_runtime::backend::Result;
use graphlaunch_runtime::lock;
use graphlaunch_sys::cupti::CUpti_SubscriberHandle;

use self::cubins::{CUBINS, Cubins, loaded_by, on_callback, wanted_callbacks};
use self::cupti::Cupti;
use crate::Gpu;
use crate::api::Handle;
use crate::sys::CUDA_SUCCESS;

struct Subscription {
    cupti: Cupti,
    subscriber: Handle<CUpti_SubscriberHandle>,
    /// The collectors that share it.
    users: usize,
}

static SUBSCRIPTION: Mutex<Option<Subscription>> = Mutex::new(None);

/// While one of these lives, the cubins that the process loads or launches are kept.
#[derive(Debug)]
pub struct Collector(());

impl Collector {
    /// Starts collecting. `find` gives CUPTI's path, if the process has not loaded it.
    pub fn start(find: impl FnOnce() -> Option<PathBuf>) -> Result<Self> {
        let mut subscription = lock(&SUBSCRIPTION);
        if let Some(shared) = &mut *subscription {
            shared.users += 1;
            return Ok(Self(()));
        }
        let (cupti, mut subscriber) = (Cupti::load(find)?, null_mut());
        // SAFETY: the callback reads only what is switched on here.
        unsafe {
            cupti.check((cupti.subscribe)(&mut subscriber, Some(on_callback), null_mut()))?;
            let enabled = wanted_callbacks()
                .try_for_each(|(domain, id)| cupti.check((cupti.enable)(1, subscriber, domain, id)));
            enabled.inspect_err(|_| _ = (cupti.unsubscribe)(subscriber))?;
        }
        *subscription = Some(Subscription { cupti, subscriber: Handle(subscriber), users: 1 });
        Ok(Self(()))
    }

    /// The cubin of `kernel`, if it was loaded or launched while a collector lived.
    pub fn cubin_of(&self, gpu: &Gpu, kernel: &Kernel) -> Option<Arc<[u8]>> {
        let cubins = lock(&CUBINS);
        let mut handles =
            [kernel.module, kernel.function, kernel.in_library].into_iter().filter(|handle| *handle != 0);
        handles.find_map(|handle| cubins.of_handle(gpu.raw_context(), handle))
    }

    /// The cubins of libraries' kernels, however long ago those were loaded: a library is loaded again for each
    /// context, so this loads them in a new one. No two of `kernels` may share a module.
    ///
    /// # Safety
    /// Their libraries must be alive.
    pub unsafe fn reload(&self, gpu: &Gpu, kernels: &[&Kernel]) -> Result<Vec<Option<Arc<[u8]>>>> {
        let (context, mut spare) = (&gpu.context, null_mut());
        let mut cubins = Vec::new();
        // SAFETY: the caller vouches for the kernels. The new context is current from its creation to its
        // end, and nothing of it is kept.
        context.call_aside("open a second context, to read the code of captured kernels", |api| unsafe {
            let status = (api.cuCtxCreate_v2)(&mut spare, 0, context.device);
            if status != CUDA_SUCCESS {
                return status;
            }
            for kernel in kernels {
                cubins.push(loaded_by(|| {
                    _ = (api.cuKernelGetFunction)(&mut null_mut(), kernel.in_library as _)
                }));
            }
            (api.cuCtxDestroy_v2)(spare)
        })?;
        Ok(cubins)
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let mut subscription = lock(&SUBSCRIPTION);
        let Some(Subscription { cupti, subscriber, users }) = &mut *subscription else { return };
        *users -= 1;
        if *users == 0 {
            // SAFETY: the subscription is ours.
            unsafe { (cupti.unsubscribe)(subscriber.0) };
            // Unloads are no longer reported, so the handles may come to mean other modules.
            (*subscription, *lock(&CUBINS)) = (None, Cubins::default());
        }
    }
}
