//! The modules of captured kernels: cubins that an archive brings, and the variables of anyone's modules.

use std::ffi::CString;
use std::ops::Range;
use std::ptr::null_mut;

use graphlaunch_ir::{Setting, captured};
use graphlaunch_runtime::backend::{Image, Result};

use crate::Gpu;
use crate::module::Module;
use crate::reader::describe_kernel;

/// A loaded cubin.
pub struct Cubin(Module);

impl Cubin {
    /// Loads `bytes`. `name` is for messages.
    pub fn load(gpu: &Gpu, name: &str, bytes: &[u8]) -> Result<Self> {
        Module::load(gpu.context.clone(), name, Image::Cubin(bytes)).map(Self)
    }

    /// Its `CUmodule`.
    pub fn handle(&self) -> usize {
        self.0.handle.0 as usize
    }

    /// What was loaded.
    pub fn bytes(&self) -> &[u8] {
        self.0.image()
    }

    /// Loads a kernel, and gives it these settings.
    pub fn kernel(&self, symbol: &str, settings: &[(Setting, i32)]) -> Result<captured::Kernel> {
        let (context, function) = (&self.0.context, self.0.loaded_function(symbol)?);
        let kernel = describe_kernel(context, function, null_mut())?;
        // One that was fixed by the compiler cannot be set, even to the same value.
        for (setting, value) in settings.iter().filter(|setting| !kernel.settings.contains(setting)) {
            let doing = format!("set attribute {} of the kernel {symbol} to {value}", *setting as i32);
            context.call(&doing, |api| {
                // SAFETY: the function is alive.
                unsafe { (api.cuFuncSetAttribute)(function, *setting as _, *value) }
            })?;
        }
        Ok(captured::Kernel { settings: settings.into(), ..kernel })
    }
}

impl Gpu {
    /// The addresses of a module's variable, if the driver knows it by that name.
    ///
    /// # Safety
    /// `module` must be a live `CUmodule` of this GPU's primary context.
    pub unsafe fn find_variable(&self, module: usize, symbol: &str) -> Option<Range<u64>> {
        let (mut address, mut bytes, name) = (0, 0, CString::new(symbol).ok()?);
        // SAFETY: the caller vouches for the module, and the pointers are to locals.
        let found = self.context.call_aside("find a variable", |api| unsafe {
            (api.cuModuleGetGlobal_v2)(&mut address, &mut bytes, module as _, name.as_ptr())
        });
        found.ok().map(|()| address..address + bytes as u64)
    }
}
