// What the driver answers, above all when it refuses. The same program runs on the test driver and on a GPU, so the
// two cannot drift apart unnoticed. It reports every answer that differs, and then fails.

#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

static int failures;

static void expect(long long found, long long wanted, const char* what, int line) {
    if (found != wanted) failures++, fprintf(stderr, "answers.cpp:%d: %s is %lld, not %lld\n", line, what, found, wanted);
}

#define IS(value, wanted) expect(value, wanted, #value, __LINE__)
#define OK(call) IS(call, CUDA_SUCCESS)
#define REFUSED(call, status) IS(call, CUDA_ERROR_##status)

// In CUDA 12's header the plain names still mean the versions without edge data.
#if CUDA_VERSION < 13000
#define cuGraphAddNode cuGraphAddNode_v2
#define cuGraphGetEdges cuGraphGetEdges_v2
#endif

static const char ADD[] = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry add(.param .u64 to, .param .u32 amount)
{
    .reg .b64 %to;
    .reg .b32 %amount;
    ld.param.u64 %to, [to];
    ld.param.u32 %amount, [amount];
    red.global.add.u32 [%to], %amount;
    ret;
}
)";

static int version;
static CUcontext context;
static CUfunction add;
static CUdeviceptr cells;
static CUstream stream, side, blocking;
static CUevent event;

static CUresult launch(CUstream queue, int cell = 0, std::vector<CUlaunchAttribute> attributes = {}, unsigned blocks = 1) {
    CUdeviceptr to = cells + 4 * cell;
    int amount = 1;
    void* arguments[] = {&to, &amount};
    CUlaunchConfig config = {blocks, 1, 1, 1, 1, 1, 0, queue, attributes.data(), unsigned(attributes.size())};
    return cuLaunchKernelEx(&config, add, arguments, nullptr);
}

static CUlaunchAttribute attribute(int id, unsigned x, unsigned y = 0, unsigned z = 0) {
    CUlaunchAttribute result = {};
    result.id = CUlaunchAttributeID(id);
    result.value.clusterDim = {x, y, z};
    return result;
}

// Waits for the device, and gives the first cell's value, which it clears.
static int take() {
    int value = -1;
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(&value, cells, 4));
    OK(cuMemsetD8(cells, 0, 4));
    OK(cuCtxSynchronize());
    return value;
}

static void begin(CUstream queue, CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) {
    OK(cuStreamBeginCapture(queue, mode));
}

static CUresult end(CUstream queue) {
    CUgraph graph;
    return cuStreamEndCapture(queue, &graph);
}

template <class Code> static CUgraph captured(Code code) {
    CUgraph graph = nullptr;
    begin(stream);
    code();
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static CUgraph line(int launches) {
    return captured([&] { for (int i = 0; i < launches; i++) OK(launch(stream)); });
}

static CUgraphNode first_node(CUgraph graph) {
    size_t count = 1;
    CUgraphNode found = nullptr;
    OK(cuGraphGetNodes(graph, &found, &count));
    return found;
}

static CUgraphExec instantiated(CUgraph graph) {
    CUgraphExec executable = nullptr;
    OK(cuGraphInstantiate(&executable, graph, 0));
    return executable;
}

static CUgraphNodeParams node(CUgraphNodeType type) {
    CUgraphNodeParams params;
    memset(&params, 0, sizeof params);
    params.type = type;
    return params;
}

static CUresult add_root(CUgraph graph, CUgraphNodeParams& params) {
    CUgraphNode added;
    return cuGraphAddNode(&added, graph, nullptr, nullptr, 0, &params);
}

static CUresult add_conditional(CUgraph& graph, int kind, unsigned bodies, unsigned value, CUgraph** made = nullptr) {
    CUgraphNodeParams params = node(CU_GRAPH_NODE_TYPE_CONDITIONAL);
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphConditionalHandleCreate(&params.conditional.handle, graph, context, value, CU_GRAPH_COND_ASSIGN_DEFAULT));
    params.conditional.type = CUgraphConditionalNodeType(kind);
    params.conditional.size = bodies;
    params.conditional.ctx = context;
    const CUresult status = add_root(graph, params);
    if (made) *made = params.conditional.phGraph_out;
    return status;
}

static void launches() {
    void* arguments[] = {&cells, &version};
    REFUSED(cuLaunchKernel(add, 0, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr), INVALID_VALUE);
    REFUSED(cuLaunchKernel(add, 1, 1, 1, 64, 32, 1, 0, stream, arguments, nullptr), INVALID_VALUE);
    REFUSED(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 50000, stream, arguments, nullptr), INVALID_VALUE);
    REFUSED(launch(stream, 0, {attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 2, 1, 1)}, 3), INVALID_CLUSTER_SIZE);
    REFUSED(launch(stream, 0, {attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1)}, 1 << 20), COOPERATIVE_LAUNCH_TOO_LARGE);
    const int carve_out = 14;
    IS(launch(stream, 1, {attribute(carve_out, 0)}), version < 12050 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
    IS(take(), 0);
}

static void code_and_memory() {
    CUmodule module;
    CUfunction function;
    size_t offset, size;
    const char later[] = ".version 8.5\n.target sm_70\n.address_size 64\n.visible .entry k() { ret; }";
    IS(cuModuleLoadData(&module, later), version < 12050 ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_SUCCESS);
    OK(cuFuncGetModule(&module, add));
    REFUSED(cuModuleGetFunction(&function, module, "missing"), NOT_FOUND);
    REFUSED(cuFuncGetParamInfo(add, 2, &offset, &size), INVALID_VALUE);

    CUdeviceptr memory;
    unsigned type = 7;
    CUpointer_attribute wanted = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void* place = &type;
    REFUSED(cuMemAlloc(&memory, 0), INVALID_VALUE);
    REFUSED(cuMemAlloc(&memory, size_t(1) << 45), OUT_OF_MEMORY);
    REFUSED(cuMemFree(cells + 4), INVALID_VALUE);
    REFUSED(cuMemsetD32Async(cells + 2, 0, 1, stream), INVALID_VALUE);
    REFUSED(cuMemsetD8Async(cells, 0, 1 << 30, stream), INVALID_VALUE);
    REFUSED(cuPointerGetAttribute(place, wanted, CUdeviceptr(place)), INVALID_VALUE);
    OK(cuPointerGetAttributes(1, &wanted, &place, CUdeviceptr(place)));
    IS(type, 0);
}

#define INVALIDATES(queue, call, status)                \
    begin(queue);                                       \
    OK(launch(queue));                                  \
    REFUSED(call, status);                              \
    REFUSED(launch(queue), STREAM_CAPTURE_INVALIDATED); \
    REFUSED(end(queue), STREAM_CAPTURE_INVALIDATED)

static void calls_that_invalidate_a_capture() {
    CUdeviceptr memory;
    const CUgraphExec executable = instantiated(line(1));
    REFUSED(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL), STREAM_CAPTURE_UNSUPPORTED);
    REFUSED(end(stream), ILLEGAL_STATE);

    INVALIDATES(stream, cuStreamSynchronize(stream), STREAM_CAPTURE_UNSUPPORTED);
    INVALIDATES(stream, cuStreamSynchronize(side), STREAM_CAPTURE_UNSUPPORTED);
    INVALIDATES(stream, cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    INVALIDATES(stream, cuMemAlloc(&memory, 4), STREAM_CAPTURE_UNSUPPORTED);
    INVALIDATES(stream, cuMemAllocAsync(&memory, 4, side), STREAM_CAPTURE_UNSUPPORTED);
    INVALIDATES(stream, cuGraphLaunch(executable, stream), STREAM_CAPTURE_UNSUPPORTED);
    INVALIDATES(blocking, launch(nullptr), STREAM_CAPTURE_IMPLICIT);
    INVALIDATES(stream, (cuEventRecord(event, stream), cuEventSynchronize(event)), CAPTURED_EVENT);
    REFUSED(cuStreamWaitEvent(side, event, 0), INVALID_VALUE);
    REFUSED(cuEventSynchronize(event), INVALID_VALUE);
    OK(launch(side, 1));
    OK(cuEventRecord(event, side));
    INVALIDATES(stream, cuStreamWaitEvent(stream, event, 0), STREAM_CAPTURE_ISOLATION);
    begin(side);
    OK(launch(side));
    OK(cuEventRecord(event, side));
    INVALIDATES(stream, cuStreamWaitEvent(stream, event, 0), STREAM_CAPTURE_MERGE);
    REFUSED(end(side), STREAM_CAPTURE_INVALIDATED);
    IS(take(), 0);
}

static void calls_that_leave_a_capture_alone() {
    CUdeviceptr memory;
    CUmodule module;
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const auto allocate_elsewhere = [&] {
        CUresult result;
        std::thread([&] { cuCtxSetCurrent(context), result = cuMemAlloc(&memory, 4); }).join();
        return result;
    };
    begin(blocking);
    REFUSED(cuStreamBeginCapture(blocking, mode), ILLEGAL_STATE);
    REFUSED(cuStreamIsCapturing(nullptr, &status), STREAM_CAPTURE_IMPLICIT);
    OK(allocate_elsewhere());
    OK(cuModuleLoadData(&module, ADD));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemAlloc(&memory, 4));
    OK(cuStreamSynchronize(side));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(end(blocking));

    begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    REFUSED(allocate_elsewhere(), STREAM_CAPTURE_UNSUPPORTED);
    REFUSED(end(stream), STREAM_CAPTURE_INVALIDATED);
}

static void forks() {
    const auto fork = [] {
        OK(launch(stream));
        OK(cuEventRecord(event, stream));
        OK(cuStreamWaitEvent(side, event, 0));
        OK(launch(side, 1));
    };
    begin(stream);
    fork();
    REFUSED(end(stream), STREAM_CAPTURE_UNJOINED);
    begin(stream);
    fork();
    REFUSED(end(side), STREAM_CAPTURE_UNMATCHED);
    REFUSED(end(stream), STREAM_CAPTURE_INVALIDATED);

    size_t edges = 0;
    const CUgraph diamond = captured([&] {
        fork();
        OK(launch(stream));
        OK(cuEventRecord(event, side));
        OK(cuStreamWaitEvent(stream, event, 0));
        OK(launch(stream));
    });
    OK(cuGraphGetEdges(diamond, nullptr, nullptr, nullptr, &edges));
    IS(edges, 4);
    OK(cuGraphLaunch(instantiated(diamond), stream));
    IS(take(), 3);
}

static CUgraph programmatic_pair() {
    return captured([] {
        OK(launch(stream));
        OK(launch(stream, 1, {attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1)}));
    });
}

static void edges_and_attributes() {
    const CUgraph graph = programmatic_pair();
    CUgraphNode ends[2], added;
    CUgraphEdgeData data = {};
    size_t count = 1;
    REFUSED(cuGraphGetEdges(graph, ends, ends + 1, nullptr, &count), LOSSY_QUERY);
    OK(cuGraphGetEdges(graph, ends, ends + 1, &data, &(count = 1)));
    IS(data.from_port, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
    IS(data.type, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);

    CUgraphNodeParams empty = node(CU_GRAPH_NODE_TYPE_EMPTY);
    CUgraphNode twice[] = {ends[0], ends[0]};
    REFUSED(cuGraphAddNode(&added, graph, ends, &data, 1, &empty), INVALID_VALUE);
    REFUSED(cuGraphAddNode(&added, graph, twice, nullptr, 2, &empty), INVALID_VALUE);
    REFUSED(cuGraphAddNode(&added, line(1), ends, nullptr, 1, &empty), INVALID_VALUE);

    CUkernelNodeAttrValue value = {};
    OK(cuGraphKernelNodeGetAttribute(ends[0], CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, &value));
    IS(value.clusterSchedulingPolicyPreference, CU_CLUSTER_SCHEDULING_POLICY_SPREAD);
    REFUSED(cuGraphKernelNodeGetAttribute(ends[0], CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, &value), INVALID_VALUE);
    value = attribute(0, 2, 1, 1).value;
    REFUSED(cuGraphKernelNodeSetAttribute(ends[0], CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value), INVALID_CLUSTER_SIZE);
}

static int update(CUgraph from, CUgraph to) {
    CUgraphExecUpdateResultInfo info = {};
    const CUresult status = cuGraphExecUpdate(instantiated(from), to, &info);
    IS(status, info.result == CU_GRAPH_EXEC_UPDATE_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    return info.result;
}

static CUgraph fill(size_t width, size_t rows, int cell = 0) {
    return captured([&] { OK(cuMemsetD2D32Async(cells + 4 * cell, 512, 1, width, rows, stream)); });
}

static CUgraph copy(size_t width, size_t rows, int cell = 0) {
    CUDA_MEMCPY2D shape = {};
    shape.srcMemoryType = shape.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    shape.srcDevice = cells + 4 * cell, shape.dstDevice = cells + 2048;
    shape.srcPitch = shape.dstPitch = 512, shape.WidthInBytes = width, shape.Height = rows;
    return captured([&] { OK(cuMemcpy2DAsync(&shape, stream)); });
}

static CUgraph with_allocation(bool is_freed) {
    return captured([&] {
        CUdeviceptr memory;
        OK(cuMemAllocAsync(&memory, 64, stream));
        if (is_freed) OK(cuMemFreeAsync(memory, stream));
    });
}

static void updates() {
    const CUgraph cooperative = captured([] { OK(launch(stream, 0, {attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1)})); });
    IS(update(line(2), line(2)), CU_GRAPH_EXEC_UPDATE_SUCCESS);
    IS(update(line(2), line(3)), CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
    IS(update(line(2), programmatic_pair()), CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
    IS(update(line(1), fill(1, 1)), CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
    IS(update(line(1), cooperative), CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED);
    IS(update(fill(2, 1), fill(2, 1, 4)), CU_GRAPH_EXEC_UPDATE_SUCCESS);
    IS(update(fill(2, 2), fill(2, 2, 4)), version < 12050 ? CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED : 0);
    IS(update(fill(2, 2), fill(2, 3)), CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED);
    IS(update(copy(8, 1), copy(16, 1, 4)), CU_GRAPH_EXEC_UPDATE_SUCCESS);
    IS(update(copy(8, 2), copy(8, 2)), CU_GRAPH_EXEC_UPDATE_SUCCESS);
    IS(update(copy(8, 2), copy(8, 2, 4)), CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED);
    IS(update(with_allocation(true), with_allocation(true)), CU_GRAPH_EXEC_UPDATE_SUCCESS);
}

static void patches() {
    const CUgraph graph = line(1), rows = copy(8, 2), filled = fill(2, 2);
    const CUgraphExec executable = instantiated(graph);
    CUDA_KERNEL_NODE_PARAMS params = {};
    int amount = 10;
    void* arguments[] = {&cells, &amount};
    OK(cuGraphKernelNodeGetParams(first_node(graph), &params));
    params.kernelParams = arguments;
    OK(cuGraphLaunch(executable, stream));
    OK(cuGraphExecKernelNodeSetParams(executable, first_node(graph), &params));
    OK(cuGraphLaunch(executable, stream));
    IS(take(), 11);
    REFUSED(cuGraphExecKernelNodeSetParams(executable, first_node(line(1)), &params), INVALID_VALUE);

    CUgraphNodeParams moved = node(CU_GRAPH_NODE_TYPE_MEMCPY);
    moved.memcpy.copyCtx = context;
    OK(cuGraphMemcpyNodeGetParams(first_node(copy(8, 2, 4)), &moved.memcpy.copyParams));
    REFUSED(cuGraphExecNodeSetParams(executable, first_node(graph), &moved), INVALID_VALUE);
    REFUSED(cuGraphExecNodeSetParams(instantiated(rows), first_node(rows), &moved), INVALID_VALUE);
    moved = node(CU_GRAPH_NODE_TYPE_MEMSET);
    moved.memset = {cells + 16, 512, 1, 4, 2, 2, context};
    IS(cuGraphExecNodeSetParams(instantiated(filled), first_node(filled), &moved), version < 12050 ? CUDA_ERROR_INVALID_VALUE : 0);
}

static void conditionals_and_allocations() {
    CUgraph graph, other, *bodies;
    CUgraphExec second;
    CUgraphNodeParams child = node(CU_GRAPH_NODE_TYPE_GRAPH), record = node(CU_GRAPH_NODE_TYPE_EVENT_RECORD);
    const int if_ = 0, switch_ = 2, from_12_8 = version < 12080 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    IS(add_conditional(graph, if_, 2, 0), from_12_8);
    IS(add_conditional(graph, switch_, 3, 0), from_12_8);
    for (unsigned value : {0, 5}) {
        OK(add_conditional(graph, if_, 1, value, &bodies));
        child.graph.graph = line(2);
        OK(add_root(bodies[0], child));
        OK(cuGraphLaunch(instantiated(graph), stream));
        IS(take(), value ? 2 : 0);
    }
    const CUgraph allocating = with_allocation(false);
    const CUgraphExec executable = instantiated(allocating);
    for (CUgraph unique : {graph, allocating}) {
        REFUSED(cuGraphInstantiate(&second, unique, 0), NOT_SUPPORTED);
        REFUSED(cuGraphClone(&other, unique), NOT_SUPPORTED);
        child.graph.graph = unique;
        REFUSED(add_root(line(1), child), NOT_SUPPORTED);
    }
    OK(cuGraphLaunch(executable, stream));
    REFUSED(cuGraphLaunch(executable, stream), INVALID_VALUE);

    OK(add_conditional(graph, if_, 1, 1, &bodies));
    record.eventRecord.event = event;
    OK(add_root(bodies[0], record));
    REFUSED(cuGraphInstantiate(&second, graph, 0), INVALID_VALUE);

    CUgraphConditionalHandle unused;
    OK(cuGraphConditionalHandleCreate(&unused, graph = line(1), context, 0, 0));
    REFUSED(cuGraphInstantiate(&second, graph, 0), INVALID_VALUE);
}

// A GPU may get these right by luck. The test driver must not. The race comes last, since a fault lasts.
static void mistakes_that_the_test_driver_exposes() {
    int early = -1;
    OK(launch(stream));
    OK(cuMemcpyDtoHAsync(&early, cells, 4, side));
    IS(early, 0);
    IS(take(), 1);

    CUdeviceptr memory;
    const CUgraph graph = line(1);
    CUgraphNodeParams rival = node(CU_GRAPH_NODE_TYPE_MEMSET);
    rival.memset = {cells, 0, 0, 4, 1, 1, context};
    OK(add_root(graph, rival));
    OK(cuGraphLaunch(instantiated(graph), stream));
    fputs("a race on purpose: ", stderr);
    REFUSED(cuStreamSynchronize(stream), LAUNCH_FAILED);
    REFUSED(cuMemAlloc(&memory, 4), LAUNCH_FAILED);
}

int main() {
    char name[256] = "";
    CUmodule module;
    int major = 0;
    OK(cuInit(0));
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    OK(cuDeviceGetName(name, sizeof name, 0));
    if (failures) return 1;
    if (major < 9) return puts("skipped: answers, which need compute capability 9.0"), 0;
    OK(cuDriverGetVersion(&version));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    REFUSED(cuMemAlloc(&cells, 4096), INVALID_CONTEXT);
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, ADD));
    OK(cuModuleGetFunction(&add, module, "add"));
    OK(cuMemAlloc(&cells, 4096));
    OK(cuMemsetD8(cells, 0, 4096));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    IS(take(), 0);

    launches();
    code_and_memory();
    calls_that_invalidate_a_capture();
    calls_that_leave_a_capture_alone();
    forks();
    edges_and_attributes();
    updates();
    patches();
    conditionals_and_allocations();
    if (strcmp(name, "graphlaunch test driver") == 0) mistakes_that_the_test_driver_exposes();
    if (!failures) puts("passed: answers");
    return failures != 0;
}
