//! Kernels that have been fetched from their modules, and their attributes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::rc::Rc;

use graphlaunch_sim::bare::Kernel;
use graphlaunch_sys::driver::*;

use crate::context::{ARCHITECTURE, MAX_SHARED, MAX_SHARED_BY_DEFAULT};
use crate::interface::{FunctionId, KernelId, ModuleId, Out, new_handle};
use crate::{Driver, Result, complain, require};

/// There is no machine code to count the registers of, so every kernel has a typical number.
const REGISTERS: c_int = 32;
const CLUSTER_AXES: [CUfunction_attribute; 3] = [
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
];

pub struct Function {
    pub handle: FunctionId,
    pub module: ModuleId,
    /// Null unless its module is a library's.
    pub in_library: KernelId,
    pub name: CString,
    pub kernel: Kernel,
    /// Whether it waits for the kernels before it, so that a programmatic edge orders it.
    pub waits: bool,
    pub required_block: Option<[u32; 3]>,
    /// Whether its cluster size was compiled in, and so cannot be set.
    has_fixed_cluster: bool,
    /// The attributes that can be set.
    settings: RefCell<HashMap<CUfunction_attribute, c_int>>,
}

impl Function {
    pub fn setting(&self, attribute: CUfunction_attribute) -> c_int {
        self.settings.borrow()[&attribute]
    }

    fn describe_parameter(&self, index: usize, offset: &Out<usize>, size: &Out<usize>) -> Result {
        let param = self.kernel.info.params.get(index).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        size.set_if_wanted(param.len());
        offset.set(param.start)
    }

    pub fn required_cluster(&self) -> Option<[u32; 3]> {
        Some(CLUSTER_AXES.map(|axis| self.setting(axis) as u32)).filter(|cluster| *cluster != [0; 3])
    }
}

impl Driver {
    pub(super) fn function(
        &mut self,
        handle: ModuleId,
        name: &CStr,
        in_library: KernelId,
    ) -> Result<Rc<Function>> {
        let module = self.modules.get_mut(handle)?;
        if let Some(function) = module.functions.get(name) {
            return Ok(self.functions[*function].clone());
        }
        let entry = module.syntax.function(&name.to_string_lossy()).filter(|found| found.is_entry);
        let entry = entry.ok_or(CUDA_ERROR_NOT_FOUND)?;
        let kernel = module.variables.kernel(&module.syntax, entry).map_err(|why| {
            complain(format_args!("the kernel {name:?} cannot be simulated: {why}"));
            CUDA_ERROR_NOT_SUPPORTED
        })?;
        let cluster = entry.directives.iter().find(|directive| directive.name == "reqnctapercluster");
        let axis = |axis: usize| {
            cluster.map_or(0, |c| c.arguments.get(axis).and_then(|n| n.parse().ok()).unwrap_or(1))
        };
        let settings = [
            (
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                (MAX_SHARED_BY_DEFAULT - kernel.info.static_shared) as c_int,
            ),
            (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, -1),
            (CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 0),
            (CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, 0),
        ];
        let function = Rc::new(Function {
            handle: new_handle(),
            module: handle,
            in_library,
            name: name.into(),
            kernel,
            waits: entry.instructions().any(|i| i.opcode == "griddepcontrol" && i.has("wait")),
            required_block: entry.reqntid(),
            has_fixed_cluster: cluster.is_some(),
            settings: RefCell::new(
                settings.into_iter().chain(CLUSTER_AXES.into_iter().zip((0..3).map(axis))).collect(),
            ),
        });
        module.functions.insert(name.into(), function.handle);
        self.functions.0.insert(function.handle, function.clone());
        Ok(function)
    }
}

entry_points!(
    fn cuFuncLoad(driver: &mut Driver, function: FunctionId) -> Result {
        driver.functions.get(function).map(drop)
    }

    fn cuFuncGetName(driver: &mut Driver, name: Out<*const c_char>, function: FunctionId) -> Result {
        name.set(driver.functions.get(function)?.name.as_ptr())
    }

    fn cuKernelGetName(driver: &mut Driver, name: Out<*const c_char>, kernel: KernelId) -> Result {
        name.set(driver.kernels.get(kernel)?.1.as_ptr())
    }

    fn cuKernelGetParamInfo(
        driver: &mut Driver,
        kernel: KernelId,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) -> Result {
        driver.function_of_kernel(kernel)?.describe_parameter(index, &offset, &size)
    }

    fn cuFuncGetModule(driver: &mut Driver, module: Out<ModuleId>, function: FunctionId) -> Result {
        module.set(driver.functions.get(function)?.module)
    }

    fn cuFuncGetParamInfo(
        driver: &mut Driver,
        function: FunctionId,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) -> Result {
        driver.functions.get(function)?.describe_parameter(index, &offset, &size)
    }

    fn cuFuncGetAttribute(
        driver: &mut Driver,
        value: Out<c_int>,
        attribute: CUfunction_attribute,
        function: FunctionId,
    ) -> Result {
        let function = driver.functions.get(function)?;
        value.set(match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => function.kernel.info.max_threads as c_int,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => function.kernel.info.static_shared as c_int,
            CU_FUNC_ATTRIBUTE_NUM_REGS => REGISTERS,
            CU_FUNC_ATTRIBUTE_BINARY_VERSION => ARCHITECTURE as c_int,
            _ => *function.settings.borrow().get(&attribute).ok_or(CUDA_ERROR_INVALID_VALUE)?,
        })
    }

    fn cuFuncSetAttribute(
        driver: &mut Driver,
        function: FunctionId,
        attribute: CUfunction_attribute,
        value: c_int,
    ) -> Result {
        let function = driver.functions.get(function)?;
        require(
            !(function.has_fixed_cluster && CLUSTER_AXES.contains(&attribute)),
            CUDA_ERROR_NOT_PERMITTED,
        )?;
        let allowed = match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                0..=(MAX_SHARED - function.kernel.info.static_shared) as c_int
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
            _ => 0..=c_int::MAX,
        };
        let mut settings = function.settings.borrow_mut();
        *settings
            .get_mut(&attribute)
            .filter(|_| allowed.contains(&value))
            .ok_or(CUDA_ERROR_INVALID_VALUE)? = value;
        Ok(())
    }
);
