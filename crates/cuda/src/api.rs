//! The driver's entry points that we call, and its handles.

use graphlaunch_sys::driver::functions;

/// One of the driver's opaque pointers, in a form that threads can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle<P>(pub P);

// SAFETY: only the driver looks behind a handle, and it takes any handle on any thread. Graphs, which it does
// not lock, are reached only through `&mut` or a mutex.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

/// A list's address for the driver, which wants null for an empty one.
pub(crate) fn pointer<T>(list: &[T]) -> *const T {
    if list.is_empty() { std::ptr::null() } else { list.as_ptr() }
}

macro_rules! api {
    ($($name:ident)*) => {
        /// The entry points, under their versioned symbols. CUDA 12.4 has them all.
        #[allow(non_snake_case)]
        pub(crate) struct Api {
            $(pub $name: functions::$name,)*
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

api! {
    cuInit
    cuGetErrorString
    cuDeviceGetCount
    cuDeviceGet
    cuDeviceGetName
    cuDeviceGetAttribute
    cuDeviceTotalMem_v2
    cuDevicePrimaryCtxRetain
    cuDevicePrimaryCtxRelease_v2
    cuCtxCreate_v2
    cuCtxDestroy_v2
    cuCtxGetCurrent
    cuCtxSetCurrent
    cuCtxPushCurrent_v2
    cuCtxPopCurrent_v2
    cuCtxGetDevice
    cuThreadExchangeStreamCaptureMode
    cuMemGetInfo_v2
    cuMemAlloc_v2
    cuMemFree_v2
    cuMemHostAlloc
    cuMemFreeHost
    cuMemAddressReserve
    cuMemAddressFree
    cuMemCreate
    cuMemRelease
    cuMemMap
    cuMemUnmap
    cuMemSetAccess
    cuMemGetAddressRange_v2
    cuMemcpyAsync
    cuMemcpy3DAsync_v2
    cuMemsetD8Async
    cuMemsetD16Async
    cuMemsetD32Async
    cuMemsetD2D8Async
    cuMemsetD2D16Async
    cuMemsetD2D32Async
    cuModuleLoadDataEx
    cuModuleUnload
    cuLinkCreate_v2
    cuLinkAddData_v2
    cuLinkComplete
    cuLinkDestroy
    cuModuleGetFunction
    cuModuleGetGlobal_v2
    cuFuncLoad
    cuFuncGetAttribute
    cuFuncSetAttribute
    cuFuncGetParamInfo
    cuStreamCreate
    cuStreamDestroy_v2
    cuStreamGetCtx
    cuStreamSynchronize
    cuStreamWaitEvent
    cuEventCreate
    cuEventDestroy_v2
    cuEventRecord
    cuEventSynchronize
    cuGraphCreate
    cuGraphDestroy
    cuGraphAddNode_v2
    cuGraphInstantiateWithFlags
    cuGraphExecDestroy
    cuGraphExecKernelNodeSetParams_v2
    cuGraphExecNodeSetParams
    cuGraphLaunch
    cuGraphExecUpdate_v2
    cuGraphKernelNodeSetAttribute
    cuGraphConditionalHandleCreate
    cuGraphClone
    cuGraphGetNodes
    cuGraphGetEdges_v2
    cuGraphNodeGetType
    cuGraphKernelNodeGetParams_v2
    cuGraphMemcpyNodeGetParams
    cuGraphMemsetNodeGetParams
    cuGraphHostNodeGetParams
    cuGraphEventRecordNodeGetEvent
    cuGraphEventWaitNodeGetEvent
    cuGraphKernelNodeGetAttribute
    cuGraphMemAllocNodeGetParams
    cuGraphMemFreeNodeGetParams
    cuGraphChildGraphNodeGetGraph
    cuPointerGetAttribute
    cuPointerGetAttributes
    cuFuncGetModule
    cuKernelGetFunction
    cuFuncGetName
    cuStreamBeginCapture_v2
    cuStreamBeginCaptureToGraph
    cuStreamEndCapture
    cuStreamIsCapturing
    cuStreamGetCaptureInfo_v3
    cuStreamUpdateCaptureDependencies_v2
    cuLaunchKernelEx
    cuLaunchHostFunc
}
