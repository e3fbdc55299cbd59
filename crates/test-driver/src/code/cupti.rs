//! The part of CUPTI's callback interface that shows a module's cubin.

use std::collections::HashSet;
use std::ffi::{c_char, c_void};

use graphlaunch_sys::cupti::*;
use graphlaunch_sys::driver::{CUDA_SUCCESS, CUresult};

use crate::interface::{ModuleId, Out};
use crate::{Driver, Result, require};

/// The handle of the only subscriber that there can be.
const SUBSCRIBER: CUpti_SubscriberHandle = std::ptr::without_provenance_mut(0xC0);

pub struct Subscriber {
    callback: unsafe extern "C" fn(*mut c_void, CUpti_CallbackDomain, CUpti_CallbackId, *const c_void),
    data: *mut c_void,
    enabled: HashSet<(CUpti_CallbackDomain, CUpti_CallbackId)>,
}

impl Driver {
    fn listener(&self, domain: CUpti_CallbackDomain, id: CUpti_CallbackId) -> Option<&Subscriber> {
        self.subscriber.as_ref().filter(|subscriber| subscriber.enabled.contains(&(domain, id)))
    }

    /// Reports the start and the end of a driver call. Of its parameters only the `first` few are shown.
    pub fn traced(
        &mut self,
        id: CUpti_CallbackId,
        first: &[usize],
        call: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        let report = |driver: &Self, site, mut status: CUresult| {
            let Some(subscriber) = driver.listener(CUPTI_CB_DOMAIN_DRIVER_API, id) else { return };
            let data = CUpti_CallbackData {
                callbackSite: site,
                functionParams: first.as_ptr().cast(),
                functionReturnValue: (&raw mut status).cast(),
                context: driver.context().map_or(std::ptr::null_mut(), |context| context.raw().cast()),
                ..Default::default()
            };
            // SAFETY: this is the data for this domain, and it outlives the call.
            unsafe {
                (subscriber.callback)(
                    subscriber.data,
                    CUPTI_CB_DOMAIN_DRIVER_API,
                    id,
                    (&raw const data).cast(),
                )
            }
        };
        report(self, CUPTI_API_ENTER, CUDA_SUCCESS);
        let result = call(self);
        report(self, CUPTI_API_EXIT, result.err().unwrap_or(CUDA_SUCCESS));
        result
    }

    /// Reports that a module has been loaded, is being launched from, or is about to be unloaded.
    pub fn show_module(&self, id: CUpti_CallbackIdResource, handle: ModuleId) {
        let Some(subscriber) = self.listener(CUPTI_CB_DOMAIN_RESOURCE, id) else { return };
        let module = &self.modules[handle];
        let mut shown = CUpti_ModuleResourceData {
            moduleId: handle.0 as u32,
            cubinSize: module.cubin.len(),
            pCubin: module.cubin.as_ptr().cast(),
            ..Default::default()
        };
        let data = CUpti_ResourceData {
            context: module.context.raw().cast(),
            resourceDescriptor: (&raw mut shown).cast(),
            ..Default::default()
        };
        // SAFETY: this is the data for this domain, and it outlives the call.
        unsafe {
            (subscriber.callback)(subscriber.data, CUPTI_CB_DOMAIN_RESOURCE, id, (&raw const data).cast())
        }
    }
}

// SAFETY: it is the same type.
unsafe impl crate::interface::Argument for CUpti_CallbackFunc {
    type Raw = Self;
}

// CUPTI's statuses are integers of the same type as the driver's, and success is 0 in both.
entry_points!(
    fn cuptiSubscribe(
        driver: &mut Driver,
        handle: Out<CUpti_SubscriberHandle>,
        callback: CUpti_CallbackFunc,
        data: *mut c_void,
    ) -> Result {
        require(driver.subscriber.is_none(), CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)?;
        let callback = callback.filter(|_| !handle.is_null()).ok_or(CUPTI_ERROR_INVALID_PARAMETER)?;
        driver.subscriber = Some(Subscriber { callback, data, enabled: HashSet::new() });
        handle.set(SUBSCRIBER)
    }

    fn cuptiUnsubscribe(driver: &mut Driver, handle: CUpti_SubscriberHandle) -> Result {
        driver.subscriber.take_if(|_| handle == SUBSCRIBER).map(drop).ok_or(CUPTI_ERROR_INVALID_PARAMETER)
    }

    fn cuptiEnableCallback(
        driver: &mut Driver,
        enable: u32,
        handle: CUpti_SubscriberHandle,
        domain: CUpti_CallbackDomain,
        id: CUpti_CallbackId,
    ) -> Result {
        let subscriber = driver.subscriber.as_mut().filter(|_| handle == SUBSCRIBER);
        let enabled = &mut subscriber.ok_or(CUPTI_ERROR_INVALID_PARAMETER)?.enabled;
        match enable {
            0 => enabled.remove(&(domain, id)),
            _ => enabled.insert((domain, id)),
        };
        Ok(())
    }

    fn cuptiGetResultString(_: &mut Driver, status: CUptiResult, name: Out<*const c_char>) -> Result {
        let found = match status {
            CUPTI_SUCCESS => c"CUPTI_SUCCESS",
            CUPTI_ERROR_INVALID_PARAMETER => c"CUPTI_ERROR_INVALID_PARAMETER",
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
                c"CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"
            }
            _ => return Err(CUPTI_ERROR_INVALID_PARAMETER),
        };
        name.set(found.as_ptr())
    }
);
