//! Modules and their kernels.

use std::ffi::{CStr, CString, c_void};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{self, BackendError, Failure, FunctionInfo, Image, Launch, Result};
use graphlaunch_runtime::lock;

use crate::context::Context;
use crate::sys::{
    Attribute, Handle, JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE, JIT_INPUT_PTX, KernelParams, NULL,
    function_attribute,
};
use crate::{inspect_cubin, ours};

/// The shared memory that a block may have without asking.
const DEFAULT_SHARED: u32 = 48 << 10;

pub(crate) struct Module {
    pub context: Arc<Context>,
    pub handle: Handle,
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
        // Words give a cubin its alignment, and the spare one gives PTX its end mark.
        let mut image = vec![0u64; bytes.len().div_ceil(8) + 1];
        // SAFETY: the words have room for the bytes.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), image.as_mut_ptr().cast(), bytes.len()) };

        let (mut handle, mut log) = (NULL, vec![0u8; 4096]);
        let (mut options, mut values) =
            ([JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE], [log.as_mut_ptr() as usize, log.len() - 1]);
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
        Ok(Self { context, handle, words: image, bytes: bytes.len() })
    }

    pub fn image(&self) -> &[u8] {
        // SAFETY: the words hold at least this many bytes.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.bytes) }
    }

    /// The function `symbol`, loaded completely.
    pub fn loaded_function(&self, symbol: &str) -> Result<Handle> {
        let (context, doing, symbol) =
            (&self.context, &format!("load the kernel {symbol}"), c_string(symbol)?);
        let mut handle = NULL;
        // SAFETY: the module is alive, and the pointers are to locals.
        context.call_aside(doing, |api| unsafe {
            (api.cuModuleGetFunction)(&mut handle, self.handle, symbol.as_ptr())
        })?;
        // SAFETY: the function is alive.
        context.call_aside(doing, |api| unsafe { (api.cuFuncLoad)(handle) })?;
        Ok(handle)
    }
}

/// Machine code for `ptx`, from the compiler that loading it would use.
pub(crate) fn assemble(context: &Context, ptx: &str) -> Result<Vec<u8>> {
    let (text, doing, none) = (c_string(ptx)?, "compile PTX", std::ptr::null_mut());
    let (mut link, mut code, mut size) = (NULL, std::ptr::null(), 0);
    // SAFETY: there are no options, the text is terminated, and the code is copied before the link goes.
    unsafe {
        context.call_aside(doing, |api| (api.cuLinkCreate_v2)(0, none, none.cast(), &mut link))?;
        let assembled = context
            .call_aside(doing, |api| {
                (api.cuLinkAddData_v2)(
                    link,
                    JIT_INPUT_PTX,
                    text.as_ptr().cast(),
                    ptx.len() + 1,
                    c"generated".as_ptr(),
                    0,
                    none,
                    none.cast(),
                )
            })
            .and_then(|()| context.call_aside(doing, |api| (api.cuLinkComplete)(link, &mut code, &mut size)))
            .map(|()| std::slice::from_raw_parts(code, size).to_vec());
        context.release(|api| (api.cuLinkDestroy)(link));
        assembled
    }
}

impl backend::Module for Module {
    fn function(self: Arc<Self>, symbol: &str) -> Result<Arc<dyn backend::Function>> {
        let (context, doing, handle) =
            (&self.context, &format!("load the kernel {symbol}"), self.loaded_function(symbol)?);
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the function is alive, and the pointer is to a local.
            context
                .call(doing, |api| unsafe { (api.cuFuncGetAttribute)(&mut value, attribute, handle) })
                .map(|()| value as u32)
        };
        let info = FunctionInfo {
            params: params(context, handle),
            max_threads: attribute(function_attribute::MAX_THREADS)?,
            static_shared: attribute(function_attribute::STATIC_SHARED)?,
            registers: Some(attribute(function_attribute::REGISTERS)?),
        };
        Ok(Arc::new(Function { module: self, handle, info, allowed_shared: Mutex::new(0) }))
    }

    fn variable(&self, symbol: &str) -> Result<Range<u64>> {
        let (mut address, mut bytes, name) = (0, 0, c_string(symbol)?);
        // SAFETY: the module is alive, and the pointers are to locals.
        self.context.call_aside(&format!("find the variable {symbol}"), |api| unsafe {
            (api.cuModuleGetGlobal_v2)(&mut address, &mut bytes, self.handle, name.as_ptr())
        })?;
        Ok(address..address + bytes as u64)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and all who queued its kernels have waited for them.
        self.context.release(|api| unsafe { (api.cuModuleUnload)(self.handle) });
    }
}

/// The driver gives no count of parameters, so ask until it refuses.
pub(crate) fn params(context: &Context, function: Handle) -> Vec<Range<usize>> {
    let param = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is alive, and the pointers are to locals.
        let status = context
            .current(|api| unsafe { (api.cuFuncGetParamInfo)(function, index, &mut offset, &mut size) });
        (status == 0).then_some(offset..offset + size)
    };
    (0..).map_while(param).collect()
}

struct Function {
    module: Arc<Module>,
    handle: Handle,
    info: FunctionInfo,
    /// The dynamic shared memory that has been asked for so far.
    allowed_shared: Mutex<u32>,
}

impl backend::Function for Function {
    fn info(&self) -> &FunctionInfo {
        &self.info
    }
}

impl Function {
    fn allow_shared(&self, bytes: u32) -> Result<()> {
        let mut allowed = lock(&self.allowed_shared);
        if bytes > *allowed {
            // SAFETY: the function is alive.
            self.module.context.call("reserve shared memory", |api| unsafe {
                (api.cuFuncSetAttribute)(self.handle, function_attribute::MAX_DYNAMIC_SHARED, bytes as i32)
            })?;
            *allowed = bytes;
        }
        Ok(())
    }
}

/// The attributes that `launch` needs besides its shape.
pub(crate) fn attributes(launch: &Launch) -> Vec<Attribute> {
    let cluster = launch.cluster.map(|cluster| Attribute::new(Attribute::CLUSTER, &cluster));
    launch
        .cooperative
        .then(|| Attribute::new(Attribute::COOPERATIVE, &[1]))
        .into_iter()
        .chain(cluster)
        .collect()
}

/// Calls `call` with the driver's form of `launch`, whose pointers last for that call only.
pub(crate) fn with_kernel_params<T>(
    launch: &Launch,
    call: impl FnOnce(KernelParams) -> Result<T>,
) -> Result<T> {
    let function = ours::<Function>(&*launch.function)?;
    if launch.shared + function.info.static_shared > DEFAULT_SHARED {
        function.allow_shared(launch.shared)?;
    }
    let (mut few, mut many) = ([std::ptr::null_mut::<c_void>(); 32], Vec::new());
    let params = &function.info.params;
    let pointers = few.get_mut(..params.len()).unwrap_or_else(|| {
        many.resize(params.len(), std::ptr::null_mut());
        &mut many
    });
    for (pointer, param) in pointers.iter_mut().zip(params) {
        *pointer = launch.arguments[param.clone()].as_ptr().cast_mut().cast();
    }
    call(KernelParams {
        function: function.handle,
        grid: launch.grid,
        block: launch.block,
        shared: launch.shared,
        padding: 0,
        params: pointers.as_mut_ptr(),
        extra: std::ptr::null_mut(),
        kernel: NULL,
        context: NULL,
    })
}
