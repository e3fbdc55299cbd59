//! What each entry point of the driver means for the queue. One that is not listed here sends the whole queue first.

use std::ffi::CStr;

/// The stand-in's entry. Each of the driver's symbols jumps to it, with a number of its own in `r11` and the
/// address of its name in `r10`.
pub const ENTRY_SYMBOL: &str = "graphlaunch_stand_in_enter";
/// Those numbers are below this.
pub const MOST_SYMBOLS: usize = 2048;
/// The real driver's path, as a C string that is exported beside those symbols. It also shows that they are ours.
pub const DRIVER_PATH_SYMBOL: &CStr = c"graphlaunch_real_driver";

/// Calls that neither queue work, nor wait for it, nor change what held work will do. They go straight to the driver.
/// An event was recorded before any work that is now held, so asking about one is among them.
const HARMLESS: &str = "
    cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString cuGetExportTable cuThreadExchangeStreamCaptureMode
    cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute cuDeviceGetUuid cuDeviceGetPCIBusId
    cuDeviceTotalMem cuDeviceCanAccessPeer cuDeviceGetDefaultMemPool cuDeviceGetMemPool cuDevicePrimaryCtxGetState
    cuDevicePrimaryCtxRetain cuCtxGetCurrent cuCtxSetCurrent cuCtxPushCurrent cuCtxPopCurrent cuCtxGetDevice
    cuCtxGetFlags cuCtxGetId cuCtxGetLimit cuCtxGetApiVersion cuCtxGetCacheConfig cuCtxGetStreamPriorityRange
    cuStreamIsCapturing cuStreamGetCaptureInfo cuStreamGetCtx cuStreamGetDevice cuStreamGetFlags cuStreamGetId
    cuStreamGetPriority cuStreamGetAttribute cuStreamGetGreenCtx cuCtxGetDevResource cuDeviceGetDevResource
    cuEventCreate cuEventDestroy cuEventQuery cuEventElapsedTime
    cuFuncGetAttribute cuFuncGetModule cuFuncGetName cuFuncGetParamInfo cuFuncIsLoaded cuKernelGetAttribute
    cuKernelGetFunction cuKernelGetLibrary cuLibraryGetModule cuKernelGetName cuKernelGetParamInfo cuLibraryGetKernel
    cuModuleGetFunction cuModuleGetLoadingMode
    cuOccupancyAvailableDynamicSMemPerBlock cuOccupancyMaxActiveBlocksPerMultiprocessor
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags cuOccupancyMaxActiveClusters cuOccupancyMaxPotentialBlockSize
    cuOccupancyMaxPotentialBlockSizeWithFlags cuOccupancyMaxPotentialClusterSize
    cuPointerGetAttribute cuPointerGetAttributes cuMemGetAddressRange cuMemGetInfo cuMemGetAllocationGranularity
    cuMemHostGetDevicePointer cuMemHostGetFlags
    cuTensorMapEncodeTiled cuTensorMapEncodeIm2col cuTensorMapEncodeIm2colWide cuTensorMapReplaceAddress";

/// Calls that concern one stream, each with the position of that argument. They send only what that stream waits for.
const ON_ONE_STREAM: [(&str, usize); 19] = [
    ("cuStreamSynchronize", 0),
    ("cuStreamQuery", 0),
    ("cuStreamWaitEvent", 0),
    ("cuStreamAddCallback", 0),
    ("cuStreamWaitValue32", 0),
    ("cuStreamWaitValue64", 0),
    ("cuStreamWriteValue32", 0),
    ("cuStreamWriteValue64", 0),
    ("cuStreamBatchMemOp", 0),
    ("cuStreamSetAttribute", 0),
    ("cuStreamDestroy", 0),
    ("cuLaunchHostFunc", 0),
    ("cuEventRecord", 1),
    ("cuEventRecordWithFlags", 1),
    ("cuGraphLaunch", 1),
    ("cuMemAllocAsync", 2),
    ("cuMemcpyAsync", 3),
    ("cuMemcpyHtoDAsync", 3),
    ("cuMemcpyDtoHAsync", 3),
];

/// Calls after which the GPU is usually idle.
const WAITS: &str =
    "cuCtxSynchronize cuStreamSynchronize cuEventSynchronize cuMemcpy cuMemcpyDtoH cuMemcpyHtoD";

/// Calls after which a handle may mean something else, or a kernel may need other resources.
const STALE_KERNELS: &str = "
    cuModuleUnload cuLibraryUnload cuCtxDestroy cuCtxDetach cuDevicePrimaryCtxRelease cuDevicePrimaryCtxReset
    cuCtxSetLimit cuCtxSetCacheConfig cuCtxSetSharedMemConfig cuCheckpointProcessLock";

/// Calls after which an address may mean other memory.
const STALE_MEMORY: &str = "
    cuMemFree cuMemFreeAsync cuMemUnmap cuMemSetAccess cuMemPoolDestroy cuMemPoolTrimTo cuIpcCloseMemHandle
    cuDeviceGraphMemTrim cuDestroyExternalMemory cuGraphicsUnmapResources";

/// Calls that give the host, a peer or another process a way to the GPU's memory, or the GPU one to theirs.
const SHARING: &str = "
    cuMemHostAlloc cuMemAllocHost cuMemHostRegister cuMemAllocManaged cuLibraryGetManaged cuCtxEnablePeerAccess
    cuIpcGetMemHandle cuIpcOpenMemHandle cuMemExportToShareableHandle cuMemImportFromShareableHandle
    cuMemGetHandleForAddressRange cuMemCreate cuMemPoolCreate cuMemPoolSetAccess cuMemGetDefaultMemPool cuMemGetMemPool
    cuMemPoolImportFromShareableHandle cuImportExternalMemory cuGraphicsMapResources cuGLMapBufferObject
    cuGLMapBufferObjectAsync cuEGLStreamConsumerAcquireFrame cuEGLStreamProducerPresentFrame cuMulticastCreate
    cuPointerSetAttribute";

/// Calls that can make a copy or a fill on the device block the host.
const SYNCHRONOUS_MEMORY: &str = "cuPointerSetAttribute cuCtxSetFlags";

/// What else must be done before a call, once the queue has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    None,
    /// Drop every graph, and all that is known about kernels.
    StaleKernels,
    /// The same, but only the code of the first argument goes.
    Unloads,
    /// Drop the graphs that copy or fill.
    StaleMemory,
    /// Forget the stream, whose handle may be used again.
    EndsStream,
    /// Hold nothing more on the stream: its attributes would not reach the nodes of a graph.
    ChangesStream,
    /// Hold no more of the copies and fills that have no `Async` in their names.
    SynchronousMemory,
    /// Hold nothing more at all, for this reason.
    Stops(&'static str),
}

/// What to do before a call that is not harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Which argument is the only stream that the call concerns. Without one, the whole queue is sent.
    pub stream_argument: Option<usize>,
    /// Whether the GPU is usually idle afterwards.
    pub is_wait: bool,
    /// Whether the GPU's work can be seen without a call afterwards.
    pub shares_memory: bool,
    /// Whether it makes a stream, from which the work of others can be watched.
    pub makes_stream: bool,
    /// Which argument has the flags of that stream, if that is known.
    pub flags_argument: Option<usize>,
    /// Whether it starts kernels that the queue does not see.
    pub starts_kernels: bool,
    /// What else must be done.
    pub effect: Effect,
}

/// A symbol without its version and its mark for per-thread default streams: the name that the header uses.
pub fn base_name(symbol: &str) -> &str {
    symbol.split('_').next().unwrap_or(symbol)
}

/// The endings of the symbols whose arguments we know.
pub const KNOWN_ENDINGS: [&str; 6] = ["", "_v2", "_ptsz", "_v2_ptsz", "_ptds", "_v2_ptds"];

/// The rule for a symbol, or none if it is harmless. Arguments are looked at only with one of [`KNOWN_ENDINGS`].
pub fn rule(symbol: &str) -> Option<Rule> {
    let name = base_name(symbol);
    let is_in = |list: &str| list.match_indices(name).any(|(at, _)| is_word(list, at, name.len()));
    if is_in(HARMLESS) {
        return None;
    }
    let has_known_arguments = KNOWN_ENDINGS.contains(&&symbol[name.len()..]);
    let position = ON_ONE_STREAM.iter().find(|(own, _)| *own == name && has_known_arguments);
    let effect = match name {
        "cuStreamDestroy" if has_known_arguments => Effect::EndsStream,
        "cuStreamDestroy" => Effect::StaleKernels,
        "cuModuleUnload" | "cuLibraryUnload" if has_known_arguments => Effect::Unloads,
        "cuStreamSetAttribute" if has_known_arguments => Effect::ChangesStream,
        "cuStreamSetAttribute" | "cuStreamCopyAttributes" => {
            Effect::Stops("the program copies the attributes of streams")
        }
        // The known forms have hooks. Any other would hand out ways round the queue.
        "cuGetProcAddress" => Effect::Stops("the program looks up the driver's functions in an unknown way"),
        "cuGreenCtxCreate" => Effect::Stops("the program uses green contexts"),
        _ if name.starts_with("cuTexRef") || name.starts_with("cuSurfRef") => {
            Effect::Stops("the program uses texture or surface references, which graphs do not support")
        }
        // The usual forms of these have hooks, which do better.
        _ if name.starts_with("cuFuncSet") || name.starts_with("cuKernelSet") => Effect::StaleKernels,
        _ if is_in(STALE_KERNELS) => Effect::StaleKernels,
        _ if is_in(STALE_MEMORY) => Effect::StaleMemory,
        _ if is_in(SYNCHRONOUS_MEMORY) => Effect::SynchronousMemory,
        _ => Effect::None,
    };
    Some(Rule {
        stream_argument: position.map(|(_, position)| *position),
        is_wait: is_in(WAITS),
        shares_memory: is_in(SHARING),
        makes_stream: name.contains("StreamCreate"),
        flags_argument: (["cuStreamCreate", "cuStreamCreateWithPriority"].contains(&name)
            && has_known_arguments)
            .then_some(1),
        starts_kernels: name.starts_with("cuLaunchCooperative") || name == "cuGraphLaunch",
        effect,
    })
}

fn is_word(list: &str, at: usize, length: usize) -> bool {
    let is_letter = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    !is_letter(list.as_bytes().get(at + length)) && !is_letter(list.as_bytes()[..at].last())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENDS_ALL: Rule = Rule {
        stream_argument: None,
        is_wait: false,
        shares_memory: false,
        makes_stream: false,
        flags_argument: None,
        starts_kernels: false,
        effect: Effect::None,
    };

    #[test]
    fn what_is_not_known_sends_the_whole_queue() {
        for symbol in
            ["cuDeviceGetSomethingNew", "cuStreamGet", "cuEventRecord_v3", "cuStreamQuery_v7_ptsz", "cu"]
        {
            assert_eq!(rule(symbol), Some(SENDS_ALL), "{symbol}");
        }
    }

    #[test]
    fn every_form_of_a_name_has_its_rule() {
        assert_eq!(rule("cuStreamGetCaptureInfo_v3_ptsz"), None);
        assert_eq!(rule("cuMemcpyDtoHAsync_v2_ptsz"), Some(Rule { stream_argument: Some(3), ..SENDS_ALL }));
        assert_eq!(rule("cuMemcpyDtoH_v2_ptds"), Some(Rule { is_wait: true, ..SENDS_ALL }));
        assert_eq!(rule("cuCtxDestroy_v9"), Some(Rule { effect: Effect::StaleKernels, ..SENDS_ALL }));
        assert_eq!(rule("cuMemAllocHost_v2"), Some(Rule { shares_memory: true, ..SENDS_ALL }));
    }
}
