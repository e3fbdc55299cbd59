// The batched loop, and plans on the caller's memory and streams.
// It uses the driver's interface alone, so that it runs on the test driver as well as on a GPU.

#include <cuda.h>

#include <functional>
#include <graphlaunch.hpp>
#include <stdexcept>
#include <string>
#include <utility>

#include "expect.h"

// *to = (*from * 3 + amount) % 10007
static const char MIX[] = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry mix(.param .u64 from, .param .u64 to, .param .u32 amount)
{
    .reg .b64 %from, %to;
    .reg .b32 %value, %amount;
    ld.param.u64 %from, [from];
    ld.param.u64 %to, [to];
    ld.param.u32 %amount, [amount];
    ld.global.u32 %value, [%from];
    mad.lo.s32 %value, %value, 3, %amount;
    rem.s32 %value, %value, 10007;
    st.global.u32 [%to], %value;
    ret;
}
)";

static const int CELLS = 4096;
static CUfunction kernel;
static CUstream stream;
static int* cells;

static CUdeviceptr address(const int* cell) { return reinterpret_cast<CUdeviceptr>(cell); }

static void mix(CUstream queue, const int* from, int* to, int amount) {
    void* arguments[] = {&from, &to, &amount};
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, queue, arguments, nullptr);
}

static int first_cell(int which = 0) {
    int value;
    EXPECT(cuMemcpyDtoH(&value, address(cells + which), sizeof value) == CUDA_SUCCESS);
    return value;
}

static void reset() { EXPECT(cuMemsetD8(address(cells), 0, CELLS * sizeof *cells) == CUDA_SUCCESS); }

static void tick(uint64_t i) { mix(stream, cells + i % 2, cells + 1 - i % 2, 1 + i % 3); }

static int after(int steps) {
    int x = 0;
    for (int i = 0; i < steps; i++) x = (x * 3 + 1 + i % 3) % 10007;
    return x;
}

static void refused(const char* words, const std::function<void()>& call) {
    std::string message = "no exception";
    try {
        call();
    } catch (const std::exception& error) {
        message = error.what();
    }
    if (message.find(words) == std::string::npos) fprintf(stderr, "wanted `%s` in: %s\n", words, message.c_str());
    EXPECT(message.find(words) != std::string::npos);
}

static graphlaunch::options replaying() {
    graphlaunch::options options;
    options.check = GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY;
    return options;
}

static bool is_capturing() {
    CUstreamCaptureStatus status;
    return cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

static void any_count_gives_the_plain_loops_result() {
    for (int steps : {0, 1, 5, 12, 13, 100, 10001}) {
        reset();
        int calls = 0, captured = 0;
        graphlaunch::loop(stream, steps, 6, [&](int i) { EXPECT(i == calls++); captured += is_capturing(), tick(i); });
        EXPECT(first_cell(steps % 2) == after(steps) && calls == steps);
        EXPECT(steps < 10000 || (is_accelerated() ? captured == 0 : captured > 9900));

        reset(), calls = 0;
        graphlaunch::loop(stream, steps, 6, [&](uint64_t i) { calls++, tick(i); }, replaying());
        EXPECT(first_cell(steps % 2) == after(steps));
        EXPECT(steps < 10000 || calls < 1000);
    }
}

static void the_callback_is_the_loops_body() {
    CUstream other;
    EXPECT(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    int *from = nullptr, *to = nullptr;
    const std::function<void(int)> bodies[] = {
        [&](int i) { mix(stream, from, to, i), std::swap(from, to); },
        [&](int i) { mix(stream, cells, cells, i >= 1300 && i < 1900); },
        [&](int i) { if (i % 700 < 300) tick(i); },
        [&](int i) { for (int n = 0; n <= i * i / 7 % 3; n++) tick(i + n); },
        [&](int i) { tick(i), cuMemcpyDtoDAsync(address(cells + 2 + i % 999), address(cells), 4 + i % 2 * 4, stream); },
        [&](int i) { tick(i), mix(other, cells + 2, cells + 2, i); },
        [&](int i) {
            CUdeviceptr scratch;
            cuMemAllocAsync(&scratch, 4, stream);
            mix(stream, cells, reinterpret_cast<int*>(scratch), i), mix(stream, reinterpret_cast<int*>(scratch), cells, 1);
            cuMemFreeAsync(scratch, stream);
        },
    };
    for (const auto& body : bodies) {
        int results[2][4];
        for (int batched = 0; batched < 2; batched++) {
            reset(), cuCtxSynchronize(), from = cells, to = cells + 1;
            if (batched) graphlaunch::loop(stream, 2001, 1, body);
            else for (int i = 0; i < 2001; i++) body(i);
            EXPECT(cuCtxSynchronize() == CUDA_SUCCESS);
            for (int cell = 0; cell < 4; cell++) results[batched][cell] = first_cell(cell);
        }
        EXPECT(memcmp(results[0], results[1], sizeof results[0]) == 0);
    }
}

static void the_host_sees_each_stretch_finished_and_can_stop() {
    for (const graphlaunch::options& options : {graphlaunch::options(), replaying()}) {
        reset();
        int last = 0;
        const auto host = [&](int done) {
            EXPECT(done == last + 125 && cuStreamQuery(stream) == CUDA_SUCCESS && first_cell(done % 2) == after(done));
            return (last = done) == 1125;
        };
        graphlaunch::loop(stream, 10000, 6, tick, 125, host, options);
        EXPECT(last == 1125 && first_cell(1) == after(1125));
    }
}

// A 1 moves down a row of cells, one cell in each step, and the first is the flag.
static void a_flag_ends_the_loop_on_exactly_its_step() {
    int *const row = cells + 100, *const spare = cells + 300;
    int calls;
    const auto step = [&](int i) {
        calls++, tick(i);
        cuMemcpyDtoDAsync(address(spare), address(row + 1), 400, stream);
        cuMemcpyDtoDAsync(address(row), address(spare), 400, stream);
    };
    for (const graphlaunch::options& options : {graphlaunch::options(), replaying()}) {
        for (int distance : {1, 2, 6, 7, 50, 99}) {
            reset(), calls = 0;
            cuMemsetD32Async(address(row + distance), 1, 1, stream);
            const int done = graphlaunch::loop_until(stream, 70, 6, row, step, options);
            EXPECT(done == (distance < 70 ? distance : 70) && first_cell(done % 2) == after(done));
            EXPECT(first_cell(1 - done % 2) == after(done - 1));
            EXPECT(calls == done || options.check == GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY);
        }
        EXPECT(graphlaunch::loop_until(stream, 0, 6, row, step, options) == 0);
    }
    refused("graphlaunch::loop_until: the flag must be", [&] { graphlaunch::loop_until(stream, 9, 6, &calls, step); });
}

static void a_step_that_fails_says_how_many_ran() {
    int on_host = 0;
    const auto at_step_70 = [](const char* words, int ran, std::function<void()> mistake) {
        graphlaunch::options options;
        options.batch = 30;
        reset();
        refused(words, [&] { graphlaunch::loop(stream, 1000, 6, [&](int i) { if (i == 70) mistake(); tick(i); }, options); });
        EXPECT(first_cell(ran % 2) == after(ran));
    };
    at_step_70("my own", 70, [] { throw std::runtime_error("my own"); });
    refused("returned 9 for step 0", [] { graphlaunch::loop(stream, 1000, 1, [](uint64_t) { return 9; }); });
    if (is_accelerated()) return;
    at_step_70("graphlaunch::loop: step 70 cannot be captured", 66, [] { cuStreamSynchronize(stream); });
    at_step_70("66 steps have run; the work of steps 66-70 was dropped", 66, [] { mix(nullptr, cells, cells, 1); });
    at_step_70("Synchronize", 66, [] { cuCtxSynchronize(); });
    at_step_70("ordinary host memory", 66, [&] { cuMemcpyHtoDAsync(address(cells), &on_host, 4, stream); });
    refused("graphlaunch::accelerate: the CUDA driver is loaded already", [] { graphlaunch::accelerate(); });
}

static void replays_of_steps_that_differ_are_refused_with_nothing_run() {
    reset();
    int count = 0, on_host = 0;
    const auto loop = [](std::function<void(uint64_t)> step) { graphlaunch::loop(stream, 1000, 6, step, replaying()); };
    refused("argument 3 of `mix`", [] { graphlaunch::loop(stream, 1000, 2, tick, replaying()); });
    refused("argument 3 of `mix`", [&] { loop([&](uint64_t) { mix(stream, cells, cells, ++count); }); });
    refused("`copy` node", [&] {
        loop([](uint64_t i) { tick(i), cuMemcpyDtoDAsync(address(cells + 2 + i), address(cells), 4, stream); });
    });
    refused("`fill` node", [&] { loop([](uint64_t i) { cuMemsetD8Async(address(cells), i + 1, 4, stream); }); });
    refused("nodes, and then", [&] { loop([](uint64_t i) { tick(i); if (i % 100 == 99) tick(i); }); });
    refused("cudaStreamSynchronize", [&] { loop([](uint64_t i) { tick(i), cuStreamSynchronize(stream); }); });
    refused("step 512 cannot be captured", [&] { loop([](uint64_t i) { tick(i); if (i == 512) cuCtxSynchronize(); }); });
    refused("default stream", [&] { loop([](uint64_t i) { tick(i), mix(nullptr, cells, cells, 1); }); });
    refused("cudaMallocHost", [&] {
        loop([&](uint64_t) { cuMemcpyHtoDAsync(address(cells), &on_host, 4, stream); });
    });
    refused("queued nothing", [&] { loop([](uint64_t) {}); });
    refused("my own", [&] { loop([](uint64_t i) { tick(i), throw std::runtime_error("my own"); }); });
    EXPECT(first_cell(0) == 0 && first_cell(1) == 0);
    loop(tick);
    EXPECT(first_cell() == after(1000));
}

static void the_environment_forces_the_plain_loop() {
    setenv("GRAPHLAUNCH_PLAIN", "1", 1);
    uint64_t next = 0;
    graphlaunch::loop(stream, 1000, 1, [&](uint64_t i) { EXPECT(i == next++ && !is_capturing()); });
    unsetenv("GRAPHLAUNCH_PLAIN");
    EXPECT(next == 1000);
}

static void the_per_thread_stream_and_an_open_capture_work() {
    const CUstream own = stream;
    reset();
    stream = CU_STREAM_PER_THREAD;
    graphlaunch::loop(stream, 600, 6, tick);
    EXPECT(first_cell() == after(600));

    CUgraph graph;
    size_t nodes = 0;
    cuStreamBeginCapture(stream = own, CU_STREAM_CAPTURE_MODE_GLOBAL);
    graphlaunch::loop(stream, 60, 6, tick);
    EXPECT(cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS);
    EXPECT(cuGraphGetNodes(graph, nullptr, &nodes) == CUDA_SUCCESS && nodes == 60);
}

static void a_plan_runs_on_the_callers_memory_in_stream_order() {
    graphlaunch_plan* plan;
    graphlaunch_executable* count;
    CUstream brief;
    int on_host[4];
    reset();
    SUCCEEDS(graphlaunch_plan_open("crates/capi/tests/count.toml", &plan));
    SUCCEEDS(graphlaunch_plan_load(plan, "cuda", &count));
    FAILS(graphlaunch_bind(count, "x", on_host, 16), INPUT, "cudaMalloc");
    SUCCEEDS(graphlaunch_bind(count, "x", cells, 16));
    cuStreamCreate(&brief, CU_STREAM_DEFAULT);
    int expected = 0;
    for (int round = 0; round < 200; round++) {
        const CUstream queue = round < 100 ? brief : nullptr;
        mix(queue, cells, cells, 1);
        SUCCEEDS(round < 150 ? graphlaunch_enqueue(count, queue) : graphlaunch_run(count));
        if (round == 99) cuStreamDestroy(brief), cuCtxSynchronize();
        expected = (expected * 3 + 1) % 10007 + 3;
    }
    EXPECT(first_cell() == expected);
    graphlaunch_free(count);
    graphlaunch_plan_free(plan);
}

int main() {
    CUcontext context;
    CUmodule module;
    CUdeviceptr memory;
    EXPECT(cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
    EXPECT(cuCtxSetCurrent(context) == CUDA_SUCCESS && cuStreamCreate(&stream, CU_STREAM_DEFAULT) == CUDA_SUCCESS);
    EXPECT(cuModuleLoadData(&module, MIX) == CUDA_SUCCESS && cuModuleGetFunction(&kernel, module, "mix") == CUDA_SUCCESS);
    EXPECT(cuMemAlloc(&memory, CELLS * sizeof *cells) == CUDA_SUCCESS);
    cells = reinterpret_cast<int*>(memory);

    any_count_gives_the_plain_loops_result();
    the_host_sees_each_stretch_finished_and_can_stop();
    the_environment_forces_the_plain_loop();
    the_per_thread_stream_and_an_open_capture_work();
    a_plan_runs_on_the_callers_memory_in_stream_order();
    the_callback_is_the_loops_body();
    a_flag_ends_the_loop_on_exactly_its_step();
    a_step_that_fails_says_how_many_ran();
    replays_of_steps_that_differ_are_refused_with_nothing_run();
}
