//! Modules.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use graphlaunch_runtime::backend::{self, BackendError, Failure, Image, Result};

use crate::api::Handle;
use crate::context::Context;
use crate::function::Function;
use crate::inspect_cubin;
use crate::sys::{self, CUfunction, CUmodule};

pub(crate) struct Module {
    pub context: Arc<Context>,
    pub handle: Handle<CUmodule>,
    /// Lazy loading may read the image again.
    words: Vec<u64>,
    bytes: usize,
}

fn c_string(symbol: &str) -> Result<CString> {
    CString::new(symbol).map_err(|_| BackendError::new(Failure::NotFound, "a symbol cannot hold a zero byte"))
}

impl Module {
    pub fn load(context: Arc<Context>, name: &str, image: Image<'_>) -> Result<Self> {
        let bytes = match image {
            Image::Ptx(text) => text.as_bytes(),
            // The driver takes no length, and would read past the end of a truncated file.
            Image::Cubin(bytes) => inspect_cubin(name, bytes).map(|_| bytes)?,
        };
        // Storing it as words aligns a cubin, and the extra word gives PTX its terminating NUL.
        let mut image = vec![0u64; bytes.len().div_ceil(8) + 1];
        // SAFETY: the words have room for the bytes.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), image.as_mut_ptr().cast(), bytes.len()) };

        let (mut handle, mut log) = (null_mut(), vec![0u8; 4096]);
        let (mut options, mut values) = (
            [sys::CU_JIT_ERROR_LOG_BUFFER, sys::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES],
            [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)],
        );
        // SAFETY: the image is terminated text or a whole ELF file, and the log has the stated room.
        let loaded = context.call_aside(&format!("load {name}"), |api| unsafe {
            (api.cuModuleLoadDataEx)(
                &mut handle,
                image.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        });
        loaded.map_err(|mut error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            error.message = format!("{}\n{log}", error.message).trim_end().into();
            error
        })?;
        Ok(Self { context, handle: Handle(handle), words: image, bytes: bytes.len() })
    }

    pub fn image(&self) -> &[u8] {
        // SAFETY: the words hold at least this many bytes.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.bytes) }
    }

    /// The function `symbol`, loaded completely.
    pub fn loaded_function(&self, symbol: &str) -> Result<CUfunction> {
        let (context, doing, symbol) =
            (&self.context, &format!("load the kernel {symbol}"), c_string(symbol)?);
        let mut handle = null_mut();
        // SAFETY: the module is alive, and the pointers are to locals.
        context.call_aside(doing, |api| unsafe {
            (api.cuModuleGetFunction)(&mut handle, self.handle.0, symbol.as_ptr())
        })?;
        // SAFETY: the function is alive.
        context.call_aside(doing, |api| unsafe { (api.cuFuncLoad)(handle) })?;
        Ok(handle)
    }
}

/// Machine code for `ptx`, from the compiler that loading it would use.
pub(crate) fn assemble(context: &Context, ptx: &str) -> Result<Vec<u8>> {
    let (text, doing, none) = (c_string(ptx)?, "compile PTX", null_mut());
    let (mut link, mut code, mut size) = (null_mut(), null_mut(), 0);
    // SAFETY: there are no options, the text is terminated, and the code is copied before the link goes.
    unsafe {
        context.call_aside(doing, |api| (api.cuLinkCreate_v2)(0, none, none.cast(), &mut link))?;
        let assembled = context
            .call_aside(doing, |api| {
                (api.cuLinkAddData_v2)(
                    link,
                    sys::CU_JIT_INPUT_PTX,
                    text.as_ptr().cast_mut().cast(),
                    ptx.len() + 1,
                    c"generated".as_ptr(),
                    0,
                    none,
                    none.cast(),
                )
            })
            .and_then(|()| context.call_aside(doing, |api| (api.cuLinkComplete)(link, &mut code, &mut size)))
            .map(|()| std::slice::from_raw_parts(code.cast::<u8>(), size).to_vec());
        context.release(|api| (api.cuLinkDestroy)(link));
        assembled
    }
}

impl backend::Module for Module {
    fn function(self: Arc<Self>, symbol: &str) -> Result<Arc<dyn backend::Function>> {
        let handle = self.loaded_function(symbol)?;
        Ok(Arc::new(Function::own(self, handle, symbol)?))
    }

    fn variable(&self, symbol: &str) -> Result<Range<u64>> {
        let (mut address, mut bytes, name) = (0, 0, c_string(symbol)?);
        // SAFETY: the module is alive, and the pointers are to locals.
        self.context.call_aside(&format!("find the variable {symbol}"), |api| unsafe {
            (api.cuModuleGetGlobal_v2)(&mut address, &mut bytes, self.handle.0, name.as_ptr())
        })?;
        Ok(address..address + bytes as u64)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and all who queued its kernels have waited for them.
        self.context.release(|api| unsafe { (api.cuModuleUnload)(self.handle.0) });
    }
}
