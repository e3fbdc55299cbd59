//! Loading code: modules, libraries and the linker.

mod cubin;
pub mod cupti;
mod function;
pub mod launch;
mod linker;

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_uint, c_void};
use std::rc::Rc;

use graphlaunch_sim::bare::Variables;
use graphlaunch_sys::cupti::{
    CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING,
    CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData, CUPTI_DRIVER_TRACE_CBID_cuModuleLoadDataEx,
};
use graphlaunch_sys::driver::*;

pub use function::Function;

use crate::context::ARCHITECTURE;
use crate::interface::{ContextId, FunctionId, KernelId, LibraryId, ModuleId, Out, Text, list, write_text};
use crate::{Driver, Result, complain, require};

/// The driver links this function into code that declares it. A handle is the address of its condition's value.
const SET_CONDITIONAL: &str = "
.func cudaGraphSetConditional(.param .b64 handle, .param .b32 value)
{
    .reg .b64 %handle;
    .reg .b32 %value;
    ld.param.b64 %handle, [handle];
    ld.param.b32 %value, [value];
    st.global.b32 [%handle], %value;
    ret;
}
";

pub struct Module {
    context: ContextId,
    syntax: graphlaunch_ptx::Module,
    variables: Variables,
    cubin: Vec<u8>,
    functions: HashMap<CString, FunctionId>,
}

/// Code that is loaded into each context when that first needs it.
pub struct Library {
    cubin: Vec<u8>,
    modules: HashMap<ContextId, ModuleId>,
}

/// A status, and what the compiler's log would say.
type Refusal = (CUresult, String);

/// The newest PTX that the driver of a CUDA version reads.
fn newest_ptx(version: u32) -> (u32, u32) {
    match (version / 1000, version % 1000 / 10) {
        (12, minor @ 6..) => (8, minor - 1),
        (major, minor) => (major - 4, minor),
    }
}

impl Driver {
    /// # Safety
    /// `image` must be terminated text, or a whole ELF file.
    unsafe fn compile(
        &self,
        image: *const c_void,
        context: ContextId,
    ) -> std::result::Result<Module, Refusal> {
        // SAFETY: the caller's promise is passed on.
        let given_cubin = unsafe { cubin::at(image.cast()) };
        let ptx = match given_cubin {
            Some(cubin) => cubin::ptx_of(cubin)
                .inspect_err(|why| complain(why))
                .map_err(|why| (CUDA_ERROR_NO_BINARY_FOR_GPU, why))?,
            // SAFETY: it is not an ELF file, so it is text.
            None => unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy().into(),
        };
        let invalid = |why: String| (CUDA_ERROR_INVALID_PTX, why);
        let linked = if ptx.contains("cudaGraphSetConditional") { SET_CONDITIONAL } else { "" };
        let syntax = graphlaunch_ptx::Module::parse(&format!("{ptx}{linked}"))
            .map_err(|error| invalid(error.to_string()))?;
        if given_cubin.is_none() && syntax.version > newest_ptx(self.version) {
            return Err((
                CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                format!("PTX version {:?} is too new", syntax.version),
            ));
        }
        let target =
            syntax.target.first().map_or("", |target| target.trim_matches(|c: char| !c.is_ascii_digit()));
        if !target.parse().is_ok_and(|target: u32| target <= ARCHITECTURE) {
            return Err(invalid(format!("PTX for sm_{target} does not compile for sm_{ARCHITECTURE}")));
        }
        let variables = self.machine.load(&syntax).map_err(invalid)?;
        let initial =
            |variable: &graphlaunch_ptx::Variable| Some(self.read(variables.addresses(&variable.name)?));
        let cubin = given_cubin.map_or_else(|| cubin::write(&ptx, &syntax, initial), Vec::from);
        Ok(Module { context, syntax, variables, cubin, functions: HashMap::new() })
    }

    /// # Safety
    /// As for [`Self::compile`]. The lists of options and of their values must be as the header describes.
    unsafe fn load(
        &mut self,
        image: *const c_void,
        options: &[CUjit_option],
        values: &[*mut c_void],
    ) -> Result<ModuleId> {
        let context = self.context()?;
        require(!image.is_null(), CUDA_ERROR_INVALID_VALUE)?;
        let value = |wanted| {
            options.iter().zip(values).find(|(option, _)| **option == wanted).map(|(_, value)| *value)
        };
        // SAFETY: the caller vouches for the image, and for the room in the log.
        let module = unsafe {
            self.compile(image, context).map_err(|(status, why)| {
                match value(CU_JIT_ERROR_LOG_BUFFER).zip(value(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)) {
                    Some((log, room)) if !room.is_null() => write_text(&why, log.cast(), room as usize),
                    _ => complain(why),
                }
                status
            })?
        };
        let module = self.modules.add(module);
        self.show_module(CUPTI_CBID_RESOURCE_MODULE_LOADED, module);
        Ok(module)
    }

    /// # Safety
    /// As for [`Self::compile`].
    unsafe fn assemble(&self, image: *const c_void) -> Result<Vec<u8>> {
        require(!image.is_null(), CUDA_ERROR_INVALID_VALUE)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.compile(image, ContextId::NULL) }
            .map(|module| module.cubin)
            .map_err(|(status, _)| status)
    }

    fn unload(&mut self, module: ModuleId) -> Result {
        self.modules.get(module)?;
        self.finish_all();
        self.show_module(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING, module);
        self.modules
            .remove(module)?
            .functions
            .values()
            .try_for_each(|function| self.functions.remove(*function).map(drop))
    }

    pub fn unload_modules_of(&mut self, context: ContextId) {
        let own = self.modules.0.iter().filter(|(_, module)| module.context == context);
        for module in own.map(|(handle, _)| *handle).collect::<Vec<_>>() {
            self.unload(module).expect("it is loaded");
        }
        self.libraries.0.values_mut().for_each(|library| _ = library.modules.remove(&context));
    }

    /// A library's kernel in the current context.
    fn function_of_kernel(&mut self, kernel: KernelId) -> Result<Rc<Function>> {
        let (context, (library, name)) = (self.context()?, self.kernels.get(kernel)?.clone());
        if !self.libraries[library].modules.contains_key(&context) {
            let cubin = self.libraries[library].cubin.clone();
            // SAFETY: it is a whole ELF file.
            let module = unsafe { self.load(cubin.as_ptr().cast(), &[], &[]) }?;
            self.libraries[library].modules.insert(context, module);
        }
        self.function(self.libraries[library].modules[&context], &name, kernel)
    }
}

entry_points!(
    fn cuModuleLoadData(driver: &mut Driver, module: Out<ModuleId>, image: *const c_void) -> Result {
        driver.traced(
            CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData,
            &[module.address(), image as usize],
            |driver| {
                // SAFETY: the caller vouches for the image.
                module.set(unsafe { driver.load(image, &[], &[]) }?)
            },
        )
    }

    fn cuModuleLoadDataEx(
        driver: &mut Driver,
        module: Out<ModuleId>,
        image: *const c_void,
        count: c_uint,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Result {
        driver.traced(
            CUPTI_DRIVER_TRACE_CBID_cuModuleLoadDataEx,
            &[module.address(), image as usize],
            |driver| {
                // SAFETY: the caller vouches for the image and the lists.
                module.set(unsafe {
                    driver.load(image, list(options, count as usize), list(values, count as usize))
                }?)
            },
        )
    }

    fn cuModuleUnload(driver: &mut Driver, module: ModuleId) -> Result {
        driver.unload(module)
    }

    fn cuModuleGetFunction(
        driver: &mut Driver,
        function: Out<FunctionId>,
        module: ModuleId,
        name: Text,
    ) -> Result {
        function.set(driver.function(module, name.get()?, KernelId::NULL)?.handle)
    }

    fn cuModuleGetGlobal_v2(
        driver: &mut Driver,
        address: Out<CUdeviceptr>,
        bytes: Out<usize>,
        module: ModuleId,
        name: Text,
    ) -> Result {
        let variables = &driver.modules.get(module)?.variables;
        let found = variables.addresses(&name.get()?.to_string_lossy()).ok_or(CUDA_ERROR_NOT_FOUND)?;
        address.set_if_wanted(found.start);
        bytes.set_if_wanted((found.end - found.start) as usize);
        Ok(())
    }

    fn cuLibraryLoadData(
        driver: &mut Driver,
        library: Out<LibraryId>,
        image: *const c_void,
        _jit_options: *mut CUjit_option,
        _jit_values: *mut *mut c_void,
        _jit_count: c_uint,
        _options: *mut CUlibraryOption,
        _values: *mut *mut c_void,
        _count: c_uint,
    ) -> Result {
        // SAFETY: the caller vouches for the image.
        let cubin = unsafe { driver.assemble(image) }?;
        library.set(driver.libraries.add(Library { cubin, modules: HashMap::new() }))
    }

    fn cuLibraryUnload(driver: &mut Driver, library: LibraryId) -> Result {
        driver.kernels.0.retain(|_, (own, _)| *own != library);
        driver.libraries.remove(library)?.modules.into_values().try_for_each(|module| driver.unload(module))
    }

    fn cuLibraryGetKernel(
        driver: &mut Driver,
        kernel: Out<KernelId>,
        library: LibraryId,
        name: Text,
    ) -> Result {
        let wanted = (library, name.get()?.to_owned());
        require(cubin::has_symbol(&driver.libraries.get(library)?.cubin, &wanted.1), CUDA_ERROR_NOT_FOUND)?;
        let known = driver.kernels.0.iter().find(|(_, own)| **own == wanted).map(|(handle, _)| *handle);
        kernel.set(known.unwrap_or_else(|| driver.kernels.add(wanted)))
    }

    fn cuKernelGetFunction(driver: &mut Driver, function: Out<FunctionId>, kernel: KernelId) -> Result {
        function.set(driver.function_of_kernel(kernel)?.handle)
    }
);
