//! The part of the driver's C interface that we use, as of CUDA 12.4.
//!
//! Enumerations are plain integers, because newer drivers return values that older headers lack.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub type Status = c_int;

/// Any of the driver's opaque pointers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

pub const NULL: Handle = Handle(0);

pub mod device_attribute {
    pub const MULTIPROCESSORS: i32 = 16;
    pub const CAPABILITY_MAJOR: i32 = 75;
    pub const CAPABILITY_MINOR: i32 = 76;
    pub const MAX_SHARED_PER_BLOCK_OPT_IN: i32 = 97;
}

pub mod function_attribute {
    pub const MAX_THREADS: i32 = 0;
    pub const STATIC_SHARED: i32 = 1;
    pub const REGISTERS: i32 = 4;
    pub const MAX_DYNAMIC_SHARED: i32 = 8;
}

pub mod node_type {
    pub const KERNEL: i32 = 0;
    pub const COPY: i32 = 1;
    pub const FILL: i32 = 2;
    pub const HOST: i32 = 3;
    pub const CHILD: i32 = 4;
    pub const EMPTY: i32 = 5;
    pub const WAIT: i32 = 6;
    pub const RECORD: i32 = 7;
    pub const SIGNAL: i32 = 8;
    pub const AWAIT_SIGNAL: i32 = 9;
    pub const ALLOCATE: i32 = 10;
    pub const FREE: i32 = 11;
    pub const MEMORY_OPERATIONS: i32 = 12;
    pub const CONDITIONAL: i32 = 13;
}

pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_WITHOUT_TIMING: c_uint = 2;
pub const HOST_PORTABLE_AND_MAPPED: c_uint = 1 | 2;
pub const CAPTURE_THREAD_LOCAL: c_int = 1;
pub const CAPTURE_RELAXED: c_int = 2;
pub const CAPTURE_ACTIVE: c_int = 1;
pub const SET_DEPENDENCIES: c_uint = 1;
pub const POINTER_MEMORY_TYPE: c_int = 2;
pub const POINTER_ON_DEVICE: c_int = 3;
pub const POINTER_DEVICE_ORDINAL: c_int = 9;
pub const MEMORY_HOST: c_int = 1;
pub const MEMORY_ARRAY: c_int = 3;
pub const MEMORY_UNIFIED: c_int = 4;
pub const JIT_INPUT_PTX: c_int = 1;
pub const JIT_ERROR_LOG: c_int = 5;
pub const JIT_ERROR_LOG_SIZE: c_int = 6;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelParams {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared: c_uint,
    /// Spelt out, because a node's unused bytes must be zero.
    pub padding: c_uint,
    pub params: *mut *mut c_void,
    pub extra: *mut *mut c_void,
    pub kernel: Handle,
    pub context: Handle,
}

/// One side of a `CUDA_MEMCPY3D`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CopySide {
    pub origin: [usize; 4],
    pub memory_type: c_int,
    pub padding: c_int,
    pub host: usize,
    pub device: u64,
    pub array_and_pitch: [usize; 4],
}

/// `CUDA_MEMCPY3D`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CopyShape {
    pub from: CopySide,
    pub to: CopySide,
    pub extent: [usize; 3],
}

/// `CUDA_MEMCPY_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyParams {
    pub flags: [c_int; 2],
    pub context: Handle,
    pub shape: CopyShape,
}

/// `CUDA_MEMSET_NODE_PARAMS_v2`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FillParams {
    pub to: u64,
    pub pitch: usize,
    pub value: c_uint,
    pub element_size: c_uint,
    pub width: usize,
    pub height: usize,
    pub context: Handle,
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ConditionalParams {
    pub handle: u64,
    pub kind: c_int,
    pub bodies: c_uint,
    pub graphs: *const Handle,
    pub context: Handle,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[derive(Default)]
#[repr(C)]
pub struct AllocationParams {
    pool_and_access: [u64; 13],
    pub bytes: usize,
    pub address: u64,
}

/// `CUmemAllocationProp`.
#[repr(C, align(8))]
pub struct AllocationProperties([c_int; 8]);

impl AllocationProperties {
    /// Ordinary memory on a device.
    pub fn on(device: c_int) -> Self {
        Self([1, 0, 1, device, 0, 0, 0, 0])
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct AccessDescription([c_int; 3]);

impl AccessDescription {
    /// Reading and writing by a device.
    pub fn by(device: c_int) -> Self {
        Self([1, device, 3])
    }
}

pub type HostFunction = unsafe extern "C" fn(*const c_void);

/// `CUDA_HOST_NODE_PARAMS_v2`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HostParams {
    pub function: HostFunction,
    pub data: *const c_void,
}

/// `CUlaunchAttribute`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Attribute {
    pub id: c_int,
    padding: c_int,
    pub value: [c_uint; 16],
}

impl Attribute {
    pub const COOPERATIVE: c_int = 2;
    pub const CLUSTER: c_int = 4;

    pub fn new(id: c_int, words: &[c_uint]) -> Self {
        Self { id, padding: 0, value: std::array::from_fn(|word| words.get(word).copied().unwrap_or(0)) }
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared: c_uint,
    pub stream: Handle,
    pub attributes: *const Attribute,
    pub attribute_count: c_uint,
}

/// `CUgraphExecUpdateResultInfo`.
#[derive(Default)]
#[repr(C)]
pub struct UpdateInfo {
    pub result: c_int,
    pub nodes: [Handle; 2],
}

#[repr(C)]
pub union NodeUnion {
    /// An event, or a child graph.
    pub handle: Handle,
    pub host: HostParams,
    pub conditional: ConditionalParams,
    pub zeros: [u64; 29],
    pub kernel: KernelParams,
    pub copy: CopyParams,
    pub fill: FillParams,
}

/// `CUgraphNodeParams`.
#[repr(C)]
pub struct NodeParams {
    pub node_type: c_int,
    reserved: [c_int; 3],
    pub of: NodeUnion,
    reserved_end: u64,
}

impl NodeParams {
    pub fn new(node_type: c_int) -> Self {
        Self { node_type, reserved: [0; 3], of: NodeUnion { zeros: [0; 29] }, reserved_end: 0 }
    }
}

/// `CUgraphEdgeData`: from port, to port, type, then zeros.
pub type EdgeData = [u8; 8];
pub const PLAIN_EDGE: EdgeData = [0; 8];
pub const PROGRAMMATIC_EDGE: EdgeData = [1, 0, 1, 0, 0, 0, 0, 0];

const _: () = assert!(size_of::<KernelParams>() == 72 && size_of::<CopyParams>() == 216);
const _: () = assert!(size_of::<FillParams>() == 48 && size_of::<NodeParams>() == 256);

const _: () = assert!(size_of::<Attribute>() == 72 && size_of::<LaunchConfig>() == 56);

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The driver's entry points, under their versioned symbols.
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Api {
            /// Finds every function, or names the first that is missing.
            ///
            /// # Safety
            /// `library` must be the CUDA driver, and stay loaded.
            pub unsafe fn find(library: &libloading::Library) -> Result<Self, &'static str> {
                // SAFETY: each symbol's type is that of the driver's header.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    cuInit(c_uint);
    cuGetErrorString(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxCreate_v2(*mut Handle, c_uint, c_int);
    cuCtxDestroy_v2(Handle);
    cuCtxGetCurrent(*mut Handle);
    cuCtxSetCurrent(Handle);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxGetDevice(*mut c_int);
    cuThreadExchangeStreamCaptureMode(*mut c_int);

    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostAlloc(*mut u64, usize, c_uint);
    cuMemFreeHost(u64);
    cuMemAddressReserve(*mut u64, usize, usize, u64, u64);
    cuMemAddressFree(u64, usize);
    cuMemCreate(*mut u64, usize, *const AllocationProperties, u64);
    cuMemRelease(u64);
    cuMemMap(u64, usize, usize, u64, u64);
    cuMemUnmap(u64, usize);
    cuMemSetAccess(u64, usize, *const AccessDescription, usize);
    cuMemGetAddressRange_v2(*mut u64, *mut usize, u64);
    cuMemcpyAsync(u64, u64, usize, Handle);
    cuMemsetD8Async(u64, u8, usize, Handle);
    cuMemsetD16Async(u64, u16, usize, Handle);
    cuMemsetD32Async(u64, u32, usize, Handle);

    cuModuleLoadDataEx(*mut Handle, *const c_void, c_uint, *mut c_int, *mut usize);
    cuModuleUnload(Handle);
    cuLinkCreate_v2(c_uint, *mut c_int, *mut usize, *mut Handle);
    cuLinkAddData_v2(Handle, c_int, *const c_void, usize, *const c_char, c_uint, *mut c_int, *mut usize);
    cuLinkComplete(Handle, *mut *const u8, *mut usize);
    cuLinkDestroy(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleGetGlobal_v2(*mut u64, *mut usize, Handle, *const c_char);
    cuFuncLoad(Handle);
    cuFuncGetAttribute(*mut c_int, c_int, Handle);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuFuncGetParamInfo(Handle, usize, *mut usize, *mut usize);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamGetCtx(Handle, *mut Handle);
    cuStreamSynchronize(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventSynchronize(Handle);

    cuGraphCreate(*mut Handle, c_uint);
    cuGraphDestroy(Handle);
    cuGraphAddNode_v2(*mut Handle, Handle, *const Handle, *const EdgeData, usize, *mut NodeParams);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphExecDestroy(Handle);
    cuGraphExecKernelNodeSetParams_v2(Handle, Handle, *const KernelParams);
    cuGraphExecNodeSetParams(Handle, Handle, *mut NodeParams);
    cuGraphLaunch(Handle, Handle);
    cuGraphExecUpdate_v2(Handle, Handle, *mut UpdateInfo);
    cuGraphKernelNodeSetAttribute(Handle, c_int, *const [c_uint; 16]);
    cuGraphConditionalHandleCreate(*mut u64, Handle, Handle, c_uint, c_uint);
    cuGraphClone(*mut Handle, Handle);
    cuGraphGetNodes(Handle, *mut Handle, *mut usize);
    cuGraphGetEdges_v2(Handle, *mut Handle, *mut Handle, *mut EdgeData, *mut usize);
    cuGraphNodeGetType(Handle, *mut c_int);
    cuGraphKernelNodeGetParams_v2(Handle, *mut KernelParams);
    cuGraphMemcpyNodeGetParams(Handle, *mut CopyShape);
    cuGraphMemsetNodeGetParams(Handle, *mut FillParams);
    cuGraphHostNodeGetParams(Handle, *mut HostParams);
    cuGraphEventRecordNodeGetEvent(Handle, *mut Handle);
    cuGraphEventWaitNodeGetEvent(Handle, *mut Handle);
    cuGraphKernelNodeGetAttribute(Handle, c_int, *mut [c_uint; 16]);
    cuGraphMemAllocNodeGetParams(Handle, *mut AllocationParams);
    cuGraphMemFreeNodeGetParams(Handle, *mut u64);
    cuGraphChildGraphNodeGetGraph(Handle, *mut Handle);
    cuPointerGetAttribute(*mut c_uint, c_int, u64);
    cuPointerGetAttributes(c_uint, *mut c_int, *mut *mut c_void, u64);
    cuFuncGetModule(*mut Handle, Handle);
    cuKernelGetFunction(*mut Handle, Handle);
    cuFuncGetName(*mut *const c_char, Handle);

    cuStreamBeginCapture_v2(Handle, c_int);
    cuStreamBeginCaptureToGraph(Handle, Handle, *const Handle, *const EdgeData, usize, c_int);
    cuStreamEndCapture(Handle, *mut Handle);
    cuStreamIsCapturing(Handle, *mut c_int);
    cuStreamGetCaptureInfo_v3(Handle, *mut c_int, *mut u64, *mut Handle, *mut *const Handle, *mut *const EdgeData, *mut usize);
    cuStreamUpdateCaptureDependencies_v2(Handle, *const Handle, *const EdgeData, usize, c_uint);
    cuLaunchKernelEx(*const LaunchConfig, Handle, *mut *mut c_void, *mut *mut c_void);
    cuLaunchHostFunc(Handle, HostFunction, *const c_void);
}
