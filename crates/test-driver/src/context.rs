//! The one device, which has the limits of an H100, and its contexts.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint, c_void};

use graphlaunch_sys::driver::*;

use crate::interface::{ContextId, Out};
use crate::{Driver, Result, complain, require};

/// Tests know the stand-in by this name. It also keeps its calibration apart from a real GPU's.
const NAME: &str = "graphlaunch test driver";
pub const ARCHITECTURE: u32 = 90;
pub const MEMORY: u64 = 80 << 30;
pub const MAX_SHARED_BY_DEFAULT: u32 = 48 << 10;
pub const MAX_SHARED: u32 = 227 << 10;

pub struct Context {
    /// For the primary context, the retains that have not been released.
    users: usize,
}

thread_local! {
    /// The last is current.
    static STACK: RefCell<Vec<ContextId>> = const { RefCell::new(Vec::new()) };
}

/// A thread's destructors may call the driver after its stack has gone. They then have an empty one.
fn with_stack<T: Default>(change: impl FnOnce(&mut Vec<ContextId>) -> T) -> T {
    STACK.try_with(|stack| change(&mut stack.borrow_mut())).unwrap_or_default()
}

fn current() -> ContextId {
    with_stack(|stack| stack.last().copied()).unwrap_or(ContextId::NULL)
}

impl Driver {
    fn check_device(&self, device: CUdevice) -> Result {
        require(self.is_initialised, CUDA_ERROR_NOT_INITIALIZED)?;
        require(device == 0, CUDA_ERROR_INVALID_DEVICE)
    }

    /// The current context, if there is one and no work has faulted.
    pub fn context(&self) -> Result<ContextId> {
        self.check_fault()?;
        self.contexts.get(current()).map(|_| current())
    }

    pub fn check_fault(&self) -> Result {
        self.fault.map_or(Ok(()), Err)
    }

    /// Whatever the context still holds goes with it, so its handles name nothing afterwards.
    fn destroy_context(&mut self, context: ContextId) -> Result {
        self.contexts.remove(context)?;
        self.finish_all();
        self.unload_modules_of(context);
        self.memory.free_all_of(context);
        self.streams.0.retain(|_, stream| stream.context != context || stream.capturing.is_some());
        self.default_streams.retain(|(own, _), _| *own != context);
        Ok(())
    }
}

entry_points!(
    fn cuInit(driver: &mut Driver, flags: c_uint) -> Result {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE)?;
        driver.is_initialised = true;
        Ok(())
    }

    fn cuDriverGetVersion(driver: &mut Driver, version: Out<c_int>) -> Result {
        version.set(driver.version as c_int)
    }

    // NVRTC calls this without checking that it exists. NVIDIA's other libraries cannot work without the tables.
    fn cuGetExportTable(_: &mut Driver, table: Out<*const c_void>, _id: *const CUuuid) -> Result {
        table.set(std::ptr::null()).and(Err(CUDA_ERROR_NOT_SUPPORTED))
    }

    fn cuDeviceGetCount(driver: &mut Driver, count: Out<c_int>) -> Result {
        driver.check_device(0).and_then(|()| count.set(1))
    }

    fn cuDeviceGet(driver: &mut Driver, device: Out<CUdevice>, ordinal: c_int) -> Result {
        driver.check_device(ordinal).and_then(|()| device.set(ordinal))
    }

    fn cuDeviceGetName(driver: &mut Driver, name: *mut c_char, room: c_int, device: CUdevice) -> Result {
        driver.check_device(device)?;
        require(!name.is_null() && room > 0, CUDA_ERROR_INVALID_VALUE)?;
        // SAFETY: the caller gave this much room.
        unsafe { crate::interface::write_text(NAME, name, room as usize) };
        Ok(())
    }

    fn cuDeviceTotalMem_v2(driver: &mut Driver, bytes: Out<usize>, device: CUdevice) -> Result {
        driver.check_device(device).and_then(|()| bytes.set(MEMORY as usize))
    }

    fn cuDeviceGetAttribute(
        driver: &mut Driver,
        value: Out<c_int>,
        attribute: CUdevice_attribute,
        device: CUdevice,
    ) -> Result {
        driver.check_device(device)?;
        value.set(match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => ARCHITECTURE / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => ARCHITECTURE % 10,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 132,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => 1024,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => MAX_SHARED_BY_DEFAULT,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => MAX_SHARED,
            CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
            | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
            | CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH
            | CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => 1,
            _ => {
                complain(format_args!("device attribute {attribute} is not implemented"));
                return Err(CUDA_ERROR_INVALID_VALUE);
            }
        } as c_int)
    }

    fn cuDevicePrimaryCtxRetain(driver: &mut Driver, context: Out<ContextId>, device: CUdevice) -> Result {
        driver.check_device(device)?;
        if driver.primary == ContextId::NULL {
            driver.primary = crate::interface::new_handle();
        }
        driver.contexts.0.entry(driver.primary).or_insert(Context { users: 0 }).users += 1;
        context.set(driver.primary)
    }

    fn cuDevicePrimaryCtxRelease_v2(driver: &mut Driver, device: CUdevice) -> Result {
        driver.check_device(device)?;
        let primary = driver.contexts.get_mut(driver.primary)?;
        primary.users -= 1;
        if primary.users == 0 { driver.destroy_context(driver.primary) } else { Ok(()) }
    }

    fn cuCtxCreate_v2(
        driver: &mut Driver,
        context: Out<ContextId>,
        _flags: c_uint,
        device: CUdevice,
    ) -> Result {
        driver.check_device(device)?;
        let created = driver.contexts.add(Context { users: 1 });
        with_stack(|stack| stack.push(created));
        context.set(created)
    }

    fn cuCtxDestroy_v2(driver: &mut Driver, context: ContextId) -> Result {
        require(context != driver.primary, CUDA_ERROR_INVALID_CONTEXT)?;
        driver.destroy_context(context)?;
        with_stack(|stack| stack.pop_if(|current| *current == context));
        Ok(())
    }

    fn cuCtxGetCurrent(_: &mut Driver, context: Out<ContextId>) -> Result {
        context.set(current())
    }

    fn cuCtxSetCurrent(driver: &mut Driver, context: ContextId) -> Result {
        if ![ContextId::NULL, driver.primary].contains(&context) {
            driver.contexts.get(context)?;
        }
        with_stack(|stack| {
            stack.pop();
            stack.extend((context != ContextId::NULL).then_some(context));
        });
        Ok(())
    }

    fn cuCtxPushCurrent_v2(driver: &mut Driver, context: ContextId) -> Result {
        driver.contexts.get(context).map(|_| with_stack(|stack| stack.push(context)))
    }

    fn cuCtxPopCurrent_v2(_: &mut Driver, context: Out<ContextId>) -> Result {
        with_stack(Vec::pop).map(|popped| context.set_if_wanted(popped)).ok_or(CUDA_ERROR_INVALID_CONTEXT)
    }

    fn cuCtxGetDevice(driver: &mut Driver, device: Out<CUdevice>) -> Result {
        driver.contexts.get(current()).and_then(|_| device.set(0))
    }

    fn cuCtxSynchronize(driver: &mut Driver) -> Result {
        let context = driver.context()?;
        driver.invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, |capture| {
            capture.context == context
        })?;
        driver.finish_all();
        driver.check_fault()
    }
);
