// Measures what launches and graphs cost on this machine, and what tracing adds to a launch.
//
//     calibrate TRACER_LIBRARY DEVICE
//
// Prints one JSON object of microseconds. Both halves run in one process, so that they meet the same
// processor and clocks. The tracer's spool then tells how long the small kernel seems to last.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// BURST launches fit in the driver's queue, so the host never waits for the device among them.
enum { ROUNDS = 21, DRIFTING_ROUNDS = 120, BURST = 200, NODES = 100, BLOCKS = 4, THREADS = 128 };
enum { NON_BLOCKING = 1, THREAD_LOCAL_CAPTURE = 1 };

// In `small` each thread finds its own word and changes it. A kernel that does less is quicker in a graph than real ones.
static const char PTX[] =
    ".version 6.3\n.target sm_50\n.address_size 64\n"
    ".visible .entry small(.param .u64 words, .param .u64 b) {\n"
    "  .reg .u64 at; .reg .u32 block, threads, i, value;\n"
    "  mov.u32 block, %ctaid.x; mov.u32 threads, %ntid.x; mov.u32 i, %tid.x; mad.lo.u32 i, block, threads, i;\n"
    "  ld.param.u64 at, [words]; mad.wide.u32 at, i, 4, at;\n"
    "  ld.global.u32 value, [at]; add.u32 value, value, 1; st.global.u32 [at], value; ret; }\n"
    ".visible .entry hold(.param .u64 ns, .param .u64 b) {\n"
    "  .reg .u64 now, end; .reg .pred more;\n"
    "  ld.param.u64 end, [ns]; mov.u64 now, %globaltimer; add.u64 end, end, now;\n"
    "again: mov.u64 now, %globaltimer; setp.lt.u64 more, now, end; @more bra again; ret; }\n";

static void *driver, *stream, *small, *hold, *events[2];
static uint64_t words;
static int (*launch_kernel)(void*, int, int, int, int, int, int, int, void*, void**, void**);
static int (*launch_graph)(void*, void*);

static void check(int failed, const char* what) {
    if (!failed) return;
    fprintf(stderr, "%s failed (%d)\n", what, failed);
    exit(1);
}

static void* find(void* library, const char* name) {
    void* found = library ? dlsym(library, name) : NULL;
    check(!found, name);
    return found;
}

// Every driver call made this way takes only pointers and integers, each passed in a register.
typedef int (*Entry)(uintptr_t, uintptr_t, uintptr_t);
#define CU(name, a, b, c) check(((Entry)find(driver, name))((uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c)), name)

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int ascending(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double median(double* values) {
    qsort(values, ROUNDS, sizeof *values, ascending);
    return values[ROUNDS / 2];
}

static void launch(void* kernel, uint64_t argument) {
    void* arguments[] = {&argument, &argument};
    check(launch_kernel(kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, stream, arguments, NULL), "cuLaunchKernel");
}

// Queues `count` replays of `graph`, or without one as many launches of `small`. Gives the host's time for each.
static double queue(void* graph, int count) {
    const double start = now();
    for (int i = 0; i < count; i++) {
        if (graph) check(launch_graph(graph, stream), "cuGraphLaunch");
        else launch(small, words);
    }
    return (now() - start) / count;
}

static double host_time(void* graph) {
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        times[round] = queue(graph, BURST);
        CU("cuStreamSynchronize", stream, 0, 0);
    }
    return median(times);
}

// The device's time for each, when it never waits for the host: a kernel holds it until all are queued.
static double device_time(void* graph, int count, double host_each) {
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        float milliseconds;
        launch(hold, 2000 * host_each * count + 50000);
        CU("cuEventRecord", events[0], stream, 0);
        queue(graph, count);
        CU("cuEventRecord", events[1], stream, 0);
        CU("cuStreamSynchronize", stream, 0, 0);
        CU("cuEventElapsedTime", &milliseconds, events[0], events[1]);
        times[round] = milliseconds * 1e3 / count;
    }
    return median(times);
}

// `creation` includes a first launch, which uploads the graph. cuGraphUpload would leave the GPU in the slower state
// that docs/performance.md describes, and every node would then seem a quarter slower than it is.
static void* line_of(int nodes, double* creation) {
    double times[ROUNDS];
    void *graph, *executable = NULL;
    for (int round = 0; round < ROUNDS; round++) {
        if (executable) CU("cuGraphExecDestroy", executable, 0, 0);
        const double start = now();
        CU("cuStreamBeginCapture_v2", stream, THREAD_LOCAL_CAPTURE, 0);
        queue(NULL, nodes);
        CU("cuStreamEndCapture", stream, &graph, 0);
        CU("cuGraphInstantiateWithFlags", &executable, graph, 0);
        queue(executable, 1);
        times[round] = now() - start;
        CU("cuStreamSynchronize", stream, 0, 0);
        CU("cuGraphDestroy", graph, 0, 0);
    }
    *creation = median(times);
    return executable;
}

// The host's time for a launch through the CUDA runtime. The tracer sees two calls in it, so a trivial one is added.
// A host's speed drifts by as much as the tracer costs, so this is the time of its quiet moments.
static double quiet_time_of_two_calls(void) {
    int (*get_flags)(void*, unsigned*) = find(driver, "cuStreamGetFlags");
    double times[DRIFTING_ROUNDS];
    for (int round = 0; round < DRIFTING_ROUNDS; round++) {
        const double start = now();
        for (int i = 0; i < BURST; i++) {
            unsigned flags;
            check(get_flags(stream, &flags), "cuStreamGetFlags");
            launch(small, words);
        }
        times[round] = (now() - start) / BURST;
        CU("cuStreamSynchronize", stream, 0, 0);
    }
    qsort(times, DRIFTING_ROUNDS, sizeof *times, ascending);
    return times[DRIFTING_ROUNDS / 10];
}

int main(int count, char** arguments) {
    check(count != 3, "reading the arguments");
    driver = dlopen("libcuda.so.1", RTLD_LAZY);
    launch_kernel = find(driver, "cuLaunchKernel");
    launch_graph = find(driver, "cuGraphLaunch");
    int device;
    void *context, *module;
    CU("cuInit", 0, 0, 0);
    CU("cuDeviceGet", &device, atoi(arguments[2]), 0);
    CU("cuDevicePrimaryCtxRetain", &context, device, 0);
    CU("cuCtxSetCurrent", context, 0, 0);
    CU("cuModuleLoadData", &module, PTX, 0);
    CU("cuModuleGetFunction", &small, module, "small");
    CU("cuModuleGetFunction", &hold, module, "hold");
    CU("cuMemAlloc_v2", &words, BLOCKS * THREADS * sizeof(uint32_t), 0);
    CU("cuStreamCreate", &stream, NON_BLOCKING, 0);
    CU("cuEventCreate", &events[0], 0, 0);
    CU("cuEventCreate", &events[1], 0, 0);

    double create_one, create_many;
    void *one = line_of(1, &create_one), *many = line_of(NODES, &create_many);
    const double replay_launch = host_time(one);
    const double replay_one = device_time(one, BURST / 2, replay_launch);
    const double node = (device_time(many, 10, 10 * replay_launch) - replay_one) / (NODES - 1);
    const double create_node = (create_many - create_one) / (NODES - 1);
    const double plain_kernel = device_time(NULL, BURST / 2, host_time(NULL));
    const double plain_launch = host_time(NULL);

    const double untraced = quiet_time_of_two_calls();
    ((int (*)(void))find(dlopen(arguments[1], RTLD_LAZY), "InitializeInjection"))();
    const double traced_launch = plain_launch * quiet_time_of_two_calls() / untraced;

    printf("{\"plain_launch\":%.3f,\"traced_launch\":%.3f,\"plain_kernel\":%.3f,\"node\":%.3f,"
           "\"replay_launch\":%.3f,\"replay_gap\":%.3f,\"create_graph\":%.3f,\"create_node\":%.3f}\n",
           plain_launch, traced_launch, plain_kernel, node, replay_launch, replay_one - node,
           create_one - create_node - replay_launch, create_node);
    return 0;
}
