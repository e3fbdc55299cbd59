//! Launches: their shape, arguments and attributes.

use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::rc::Rc;

use graphlaunch_sim::bare::MAX_RESIDENT;
use graphlaunch_sys::cupti::{
    CUPTI_CBID_RESOURCE_MODULE_PROFILED, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
};
use graphlaunch_sys::driver::*;

use super::Function;
use crate::interface::{FunctionId, In, KernelId, StreamId, list};
use crate::work::Work;
use crate::{Driver, Result, require};

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];

/// Each attribute that a kernel node has: the version that brought it, and its default, which has its size.
const NODE_ATTRIBUTES: [(CUlaunchAttributeID, u32, &[u8]); 11] = [
    (CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, 11_000, &[0; 28]),
    (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 11_000, &[0; 4]),
    (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 11_080, &[0; 12]),
    (CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, 11_080, &[1, 0, 0, 0]),
    (CU_LAUNCH_ATTRIBUTE_PRIORITY, 11_070, &[0; 4]),
    (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP, 12_000, &[0, 1]),
    (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 12_000, &[0; 4]),
    (CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION, 12_080, &[0; 12]),
    (CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, 12_040, &[0; 16]),
    (CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 12_050, &[0; 4]),
    (CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING, 13_000, &[0; 4]),
];

fn default_attribute(id: CUlaunchAttributeID, version: u32) -> Result<&'static [u8]> {
    let known = NODE_ATTRIBUTES.iter().find(|(own, since, _)| *own == id && *since <= version);
    known.map(|(.., default)| *default).ok_or(CUDA_ERROR_INVALID_VALUE)
}

#[derive(Clone)]
pub struct Launch {
    pub function: Rc<Function>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub arguments: Vec<u8>,
    /// Whether the arguments came as one buffer, in `extra`. A query gives them back in the same way.
    is_packed: bool,
    /// The bytes of those that were set.
    pub attributes: BTreeMap<CUlaunchAttributeID, Vec<u8>>,
}

impl Launch {
    fn word(&self, id: CUlaunchAttributeID, index: usize) -> u32 {
        self.attributes.get(&id).map_or(0, |bytes| u32::from_le_bytes(bytes.as_chunks().0[index]))
    }

    pub fn is_cooperative(&self) -> bool {
        self.word(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 0) != 0
    }

    pub fn cluster(&self) -> Option<[u32; 3]> {
        let own = [0, 1, 2].map(|axis| self.word(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, axis));
        (own != [0; 3]).then_some(own).or(self.function.required_cluster())
    }

    pub fn set_attribute(
        &mut self,
        id: CUlaunchAttributeID,
        value: &CUlaunchAttributeValue,
        version: u32,
    ) -> Result {
        let size = default_attribute(id, version)?.len();
        // SAFETY: the caller has set the member for this attribute, which has this size.
        self.attributes.insert(id, unsafe { list(std::ptr::from_ref(value).cast::<u8>(), size) }.into());
        Ok(())
    }

    pub fn get_attribute(
        &self,
        id: CUlaunchAttributeID,
        value: &mut CUlaunchAttributeValue,
        version: u32,
    ) -> Result {
        let default = default_attribute(id, version)?;
        let bytes = self.attributes.get(&id).map_or(default, Vec::as_slice);
        // SAFETY: no attribute is larger than the union, and any bits are valid for it.
        unsafe { std::ptr::from_mut(value).cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Refuses what the device or the kernel does not allow.
    pub fn check(&self) -> Result {
        let function = &self.function;
        let fits = |shape: [u32; 3], limits: [u32; 3]| {
            shape.iter().zip(limits).all(|(n, most)| (1..=most).contains(n))
        };
        let is_valid = fits(self.grid, MAX_GRID)
            && fits(self.block, MAX_BLOCK)
            && self.block.iter().product::<u32>() <= function.kernel.info.max_threads
            && function.required_block.is_none_or(|block| block == self.block)
            && i64::from(self.shared)
                <= function.setting(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES).into();
        require(is_valid, CUDA_ERROR_INVALID_VALUE)?;
        if let Some(cluster) = self.cluster() {
            let most = if function.setting(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != 0 {
                16
            } else {
                8
            };
            let is_valid = fits(cluster, [most; 3])
                && cluster.iter().product::<u32>() <= most
                && self.grid.iter().zip(cluster).all(|(blocks, each)| blocks % each == 0)
                && function.required_cluster().is_none_or(|required| required == cluster);
            require(is_valid, CUDA_ERROR_INVALID_CLUSTER_SIZE)?;
        }
        let blocks: u64 = self.grid.iter().map(|blocks| u64::from(*blocks)).product();
        require(
            !self.is_cooperative() || blocks <= MAX_RESIDENT as u64,
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        )
    }

    /// What a query of its node gives. The pointers are into `self` and `list`.
    pub fn node_params(&self, list: &mut Vec<usize>) -> CUDA_KERNEL_NODE_PARAMS {
        let start = self.arguments.as_ptr() as usize;
        let mut params = node_params(self.function.handle, self.grid, self.block, self.shared);
        params.kern = self.function.in_library.raw();
        list.clear();
        if self.is_packed {
            let marks = [CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT]
                .map(|mark| mark as usize);
            // The size itself stands behind the list's end.
            list.extend([
                marks[0],
                start,
                marks[1],
                0,
                CU_LAUNCH_PARAM_END_AS_INT as usize,
                self.arguments.len(),
            ]);
            list[3] = &raw const list[5] as usize;
            params.extra = list.as_mut_ptr().cast();
        } else if !self.arguments.is_empty() {
            list.extend(self.function.kernel.info.params.iter().map(|param| start + param.start));
            params.kernelParams = list.as_mut_ptr().cast();
        }
        params
    }
}

fn node_params(
    function: FunctionId,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
) -> CUDA_KERNEL_NODE_PARAMS {
    let mut params =
        CUDA_KERNEL_NODE_PARAMS { func: function.raw(), sharedMemBytes: shared, ..Default::default() };
    [params.gridDimX, params.gridDimY, params.gridDimZ] = grid;
    [params.blockDimX, params.blockDimY, params.blockDimZ] = block;
    params
}

/// The buffer of arguments in an `extra` list.
///
/// # Safety
/// It must be a list of marks and values, as the header describes.
unsafe fn packed_arguments(mut extra: *const usize) -> Result<Vec<u8>> {
    let (mut start, mut size) = (std::ptr::null(), 0);
    // SAFETY: the walk stops at the list's end, and the caller vouches for the pointers in it.
    unsafe {
        loop {
            match *extra as u32 {
                CU_LAUNCH_PARAM_END_AS_INT => return Ok(list(start, size).into()),
                CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT => start = *extra.add(1) as *const u8,
                CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT => size = *(*extra.add(1) as *const usize),
                _ => return Err(CUDA_ERROR_INVALID_VALUE),
            }
            extra = extra.add(2);
        }
    }
}

impl Driver {
    /// A checked launch with no attributes.
    ///
    /// # Safety
    /// The pointers in `params` must be as the header describes.
    pub unsafe fn launch_of_node(&mut self, params: &CUDA_KERNEL_NODE_PARAMS) -> Result<Launch> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.unchecked_launch(params) }.and_then(|launch| launch.check().map(|()| launch))
    }

    /// # Safety
    /// As for [`Self::launch_of_node`].
    unsafe fn unchecked_launch(&mut self, params: &CUDA_KERNEL_NODE_PARAMS) -> Result<Launch> {
        // A `CUkernel` may also be given in the place of a function.
        let handle = if params.func.is_null() { params.kern as usize } else { params.func as usize };
        let function = match self.functions.get(FunctionId(handle)) {
            Ok(function) => function.clone(),
            Err(_) => self.function_of_kernel(KernelId(handle))?,
        };
        let (declared, is_packed) = (&function.kernel.info.params, !params.extra.is_null());
        let mut arguments = vec![0; declared.last().map_or(0, |last| last.end)];
        // SAFETY: the caller gives either a packed list, or a pointer to each argument.
        unsafe {
            let pointers = list(params.kernelParams, declared.len());
            if is_packed {
                let packed = packed_arguments(params.extra.cast())?;
                require(pointers.is_empty() && packed.len() >= arguments.len(), CUDA_ERROR_INVALID_VALUE)?;
                arguments = packed;
            } else {
                require(pointers.len() == declared.len(), CUDA_ERROR_INVALID_VALUE)?;
                for (param, pointer) in declared.iter().zip(pointers) {
                    require(!pointer.is_null(), CUDA_ERROR_INVALID_VALUE)?;
                    arguments[param.clone()].copy_from_slice(list(pointer.cast(), param.len()));
                }
            }
        }
        Ok(Launch {
            function,
            grid: [params.gridDimX, params.gridDimY, params.gridDimZ],
            block: [params.blockDimX, params.blockDimY, params.blockDimZ],
            shared: params.sharedMemBytes,
            arguments,
            is_packed,
            attributes: BTreeMap::new(),
        })
    }

    /// # Safety
    /// As for [`Self::launch_of_node`].
    unsafe fn launch(
        &mut self,
        params: &CUDA_KERNEL_NODE_PARAMS,
        attributes: &[CUlaunchAttribute],
        stream: StreamId,
    ) -> Result {
        let stream = self.stream_for_work(stream)?;
        // SAFETY: the caller's promise is passed on.
        let (mut launch, mut may_start_early) = (unsafe { self.unchecked_launch(params) }?, false);
        for attribute in attributes {
            match attribute.id {
                CU_LAUNCH_ATTRIBUTE_IGNORE => {}
                CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                    // SAFETY: the id says that this member is set.
                    may_start_early = unsafe { attribute.value.programmaticStreamSerializationAllowed } != 0;
                }
                id => launch.set_attribute(id, &attribute.value, self.version)?,
            }
        }
        launch.check()?;
        let module = launch.function.module;
        require(self.modules[module].context == self.streams[stream].context, CUDA_ERROR_INVALID_HANDLE)?;
        if self.streams[stream].capturing.is_some() {
            return self.capture_work(stream, Work::Launch(launch), may_start_early);
        }
        self.show_module(CUPTI_CBID_RESOURCE_MODULE_PROFILED, module);
        self.submit(stream, Work::Launch(launch))
    }
}

entry_points!(
    fn cuLaunchKernel(
        driver: &mut Driver,
        function: FunctionId,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared: c_uint,
        stream: StreamId,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Result {
        let mut params = node_params(function, [grid_x, grid_y, grid_z], [block_x, block_y, block_z], shared);
        (params.kernelParams, params.extra) = (arguments, extra);
        driver.traced(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &[function.0], |driver| {
            // SAFETY: the caller vouches for the arguments.
            unsafe { driver.launch(&params, &[], stream) }
        })
    }

    fn cuLaunchKernelEx(
        driver: &mut Driver,
        config: In<CUlaunchConfig>,
        function: FunctionId,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Result {
        let config = config.get()?;
        let (grid, block) = (
            [config.gridDimX, config.gridDimY, config.gridDimZ],
            [config.blockDimX, config.blockDimY, config.blockDimZ],
        );
        let mut params = node_params(function, grid, block, config.sharedMemBytes);
        (params.kernelParams, params.extra) = (arguments, extra);
        driver.traced(
            CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
            &[&raw const config as usize, function.0],
            |driver| {
                // SAFETY: the caller vouches for the arguments, and for the number of attributes.
                unsafe {
                    driver.launch(
                        &params,
                        list(config.attrs, config.numAttrs as usize),
                        config.hStream.into(),
                    )
                }
            },
        )
    }
);
