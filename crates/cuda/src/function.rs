//! Kernels, our own and borrowed ones, and their launches in the driver's form.

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, null_mut, without_provenance_mut};
use std::sync::{Arc, Mutex, OnceLock};

use graphlaunch_ir::{Attribute, AttributeValue, Attributes, captured};
use graphlaunch_runtime::backend::{self, FunctionInfo, Launch, Result, Work};
use graphlaunch_runtime::lock;

use crate::api::{Api, Handle};
use crate::capture::OwnedGraph;
use crate::context::Context;
use crate::module::Module;
use crate::ours;
use crate::params::{launch_attribute, with_node_params};
use crate::sys::{self, CUDA_SUCCESS, CUfunction, CUgraphNode};

/// The shared memory that a block may have without opting in to more.
const DEFAULT_SHARED: u32 = 48 << 10;

pub(crate) struct Function {
    handle: Handle<CUfunction>,
    info: FunctionInfo,
    owner: Owner,
}

enum Owner {
    Ours {
        module: Arc<Module>,
        /// The dynamic shared memory that has been asked for so far.
        allowed_shared: Mutex<u32>,
    },
    Other {
        context: Arc<Context>,
        /// The attributes that a node of this kernel has if none is set.
        defaults: OnceLock<Attributes>,
        /// What keeps it loaded.
        _kept: Arc<dyn Any + Send + Sync>,
    },
}

impl backend::Function for Function {
    fn info(&self) -> &FunctionInfo {
        &self.info
    }
}

impl Function {
    pub fn own(module: Arc<Module>, handle: CUfunction, symbol: &str) -> Result<Self> {
        let info = query_info(&module.context, handle, &format!("load the kernel {symbol}"))?;
        Ok(Self {
            handle: Handle(handle),
            info,
            owner: Owner::Ours { module, allowed_shared: Mutex::new(0) },
        })
    }

    pub fn borrowed(
        context: Arc<Context>,
        kernel: &captured::Kernel,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        let captured::Kernel { max_threads, static_shared, registers, .. } = *kernel;
        let info = FunctionInfo {
            params: kernel.params.clone(),
            max_threads,
            static_shared,
            registers: Some(registers),
        };
        Self {
            handle: Handle(kernel.function as _),
            info,
            owner: Owner::Other { context, defaults: OnceLock::new(), _kept: owner },
        }
    }

    /// Lets one of our own kernels have this much dynamic shared memory. A borrowed one's owner has done that.
    fn allow_shared(&self, bytes: u32) -> Result<()> {
        let Owner::Ours { module, allowed_shared } = &self.owner else { return Ok(()) };
        let mut allowed = lock(allowed_shared);
        if bytes > *allowed {
            // SAFETY: the function is alive.
            module.context.call("reserve shared memory", |api| unsafe {
                (api.cuFuncSetAttribute)(
                    self.handle.0,
                    sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    bytes as i32,
                )
            })?;
            *allowed = bytes;
        }
        Ok(())
    }
}

/// Whether `work` launches a kernel that someone else loaded.
pub(crate) fn is_borrowed(work: &Work) -> bool {
    matches!(work, Work::Launch(launch) if ours(&*launch.function).is_ok_and(|function: &Function| matches!(function.owner, Owner::Other { .. })))
}

/// The parameters and limits of a live function. `doing` completes "cannot ...".
pub(crate) fn query_info(context: &Context, function: CUfunction, doing: &str) -> Result<FunctionInfo> {
    context.current(|api| {
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the function is alive, and the pointer is to a local.
            let status = unsafe { (api.cuFuncGetAttribute)(&mut value, attribute, function) };
            context.driver.check(status, doing).map(|()| value as u32)
        };
        Ok(FunctionInfo {
            params: params(api, function),
            max_threads: attribute(sys::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            static_shared: attribute(sys::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            registers: Some(attribute(sys::CU_FUNC_ATTRIBUTE_NUM_REGS)?),
        })
    })
}

/// The driver gives no count of parameters, so ask until it refuses.
fn params(api: &Api, function: CUfunction) -> Vec<Range<usize>> {
    let param = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is alive, and the pointers are to locals.
        let status = unsafe { (api.cuFuncGetParamInfo)(function, index, &mut offset, &mut size) };
        (status == CUDA_SUCCESS).then_some(offset..offset + size)
    };
    (0..).map_while(param).collect()
}

/// The attributes of a live kernel node, the driver's defaults included.
///
/// Those that this driver or GPU does not know are removed from `known`, since a refusal takes 30 times as long as an answer.
pub(crate) fn node_attributes(api: &Api, node: CUgraphNode, known: &mut Vec<Attribute>) -> Attributes {
    let mut attributes = Attributes::default();
    known.retain(|&attribute| {
        let mut value = launch_attribute(attribute, &[0; 16]).value;
        // SAFETY: the node is a live kernel node, and the value is a whole union of 64 initialised bytes.
        let (status, words) = unsafe {
            let status = (api.cuGraphKernelNodeGetAttribute)(node, attribute as _, &mut value);
            (status, std::mem::transmute::<sys::CUlaunchAttributeValue, AttributeValue>(value))
        };
        if status == CUDA_SUCCESS {
            attributes.set(attribute, &words);
        }
        status == CUDA_SUCCESS
    });
    attributes
}

/// The attributes that the driver must be given for `launch`.
///
/// Those of a captured launch include the driver's defaults, and setting one is not always the same as leaving it.
pub(crate) fn attributes_to_set(launch: &Launch) -> Result<Vec<sys::CUlaunchAttribute>> {
    let mut attributes = launch.attributes.iter().peekable();
    if attributes.peek().is_none() {
        return Ok(Vec::new());
    }
    let defaults = match &ours::<Function>(&*launch.function)?.owner {
        Owner::Ours { .. } => None,
        Owner::Other { defaults, .. } if defaults.get().is_some() => defaults.get(),
        Owner::Other { context, defaults, .. } => {
            let found = default_attributes(context, launch)?;
            Some(defaults.get_or_init(|| found))
        }
    };
    let is_needed = |(attribute, value): &(Attribute, &AttributeValue)| {
        defaults.and_then(|defaults| defaults.get(*attribute)) != Some(value)
    };
    Ok(attributes.filter(is_needed).map(|(attribute, value)| launch_attribute(attribute, value)).collect())
}

/// Asks a node of `launch` in a scratch graph.
fn default_attributes(context: &Arc<Context>, launch: &Launch) -> Result<Attributes> {
    let (scratch, mut node) = (OwnedGraph::new(context.clone())?, null_mut());
    with_node_params(context, &Work::Launch(launch.clone()), |params| {
        // SAFETY: the graph is alive, there are no edges, and the driver copies all that it is given.
        context.call("launch the captured kernel", |api| unsafe {
            (api.cuGraphAddNode_v2)(&mut node, scratch.handle.0, null(), null(), 0, params)
        })
    })?;
    Ok(context.current(|api| node_attributes(api, node, &mut Attribute::ALL.into())))
}

/// Calls `call` with the driver's form of `launch`, whose pointers last for that call only.
pub(crate) fn with_kernel_params<T>(
    launch: &Launch,
    call: impl FnOnce(sys::CUDA_KERNEL_NODE_PARAMS) -> Result<T>,
) -> Result<T> {
    let function = ours::<Function>(&*launch.function)?;
    if launch.shared.saturating_add(function.info.static_shared) > DEFAULT_SHARED {
        function.allow_shared(launch.shared)?;
    }
    let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) = (launch.grid, launch.block);
    let kernel = sys::CUDA_KERNEL_NODE_PARAMS {
        func: function.handle.0,
        gridDimX: grid_x,
        gridDimY: grid_y,
        gridDimZ: grid_z,
        blockDimX: block_x,
        blockDimY: block_y,
        blockDimZ: block_z,
        sharedMemBytes: launch.shared,
        ..Default::default()
    };
    let (params, mut size) = (&function.info.params, launch.arguments.len());
    // Libraries pass more bytes than some kernels declare, and only packed arguments can carry those. A
    // cooperative launch cannot take packed ones, so they are used only then.
    if matches!(function.owner, Owner::Other { .. })
        && size > 0
        && params.iter().all(|param| param.end < size)
    {
        let mut extra: [*mut c_void; 5] = [
            without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
            launch.arguments.as_ptr().cast_mut().cast(),
            without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
            (&raw mut size).cast(),
            without_provenance_mut(sys::CU_LAUNCH_PARAM_END_AS_INT as usize),
        ];
        return call(sys::CUDA_KERNEL_NODE_PARAMS { extra: extra.as_mut_ptr(), ..kernel });
    }
    let (mut few, mut many) = ([null_mut::<c_void>(); 32], Vec::new());
    let pointers = few.get_mut(..params.len()).unwrap_or_else(|| {
        many.resize(params.len(), null_mut());
        &mut many
    });
    for (pointer, param) in pointers.iter_mut().zip(params) {
        *pointer = launch.arguments[param.clone()].as_ptr().cast_mut().cast();
    }
    call(sys::CUDA_KERNEL_NODE_PARAMS { kernelParams: pointers.as_mut_ptr(), ..kernel })
}
