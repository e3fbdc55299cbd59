// The batched loop, and plans on the caller's memory and streams, on a GPU.

#include <cublas_v2.h>

#include <functional>
#include <graphlaunch.hpp>
#include <string>
#include <vector>

#include "expect.h"

__global__ void mix(const int* from, int* to, int amount) { *to = (*from * 3 + amount) % 10007; }

static cudaStream_t stream;
static int* cells;

static int first_cell(int which = 0) {
    int value;
    EXPECT(cudaMemcpy(&value, cells + which, sizeof value, cudaMemcpyDeviceToHost) == cudaSuccess);
    return value;
}

static void reset() { EXPECT(cudaMemset(cells, 0, 4096 * sizeof *cells) == cudaSuccess); }

static void tick(uint64_t i) { mix<<<1, 1, 0, stream>>>(cells + i % 2, cells + 1 - i % 2, 1 + i % 3); }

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
    cudaGetLastError();
}

static void any_count_gives_the_plain_loops_result() {
    for (int steps : {0, 1, 5, 12, 13, 100, 10001}) {
        reset();
        int calls = 0;
        graphlaunch::loop(stream, steps, 6, [&](uint64_t i) { calls++, tick(i); });
        EXPECT(first_cell(steps % 2) == after(steps));
        EXPECT(steps < 10000 || calls < 1000);
    }
}

static void the_host_sees_each_stretch_finished_and_can_stop() {
    reset();
    int last = 0;
    graphlaunch::loop(stream, 10000, 6, tick, 125, [&](int done) {
        EXPECT(done == last + 125 && cudaStreamQuery(stream) == cudaSuccess && first_cell(done % 2) == after(done));
        return (last = done) == 1125;
    });
    EXPECT(last == 1125 && first_cell(1) == after(1125));
}

static void mistakes_are_refused_with_nothing_run() {
    reset();
    int count = 0, on_host = 0;
    const auto loop = [](std::function<void(uint64_t)> step) { graphlaunch::loop(stream, 1000, 6, step); };
    refused("argument 3 of `mix`", [] { graphlaunch::loop(stream, 1000, 2, tick); });
    refused("argument 3 of `mix`", [&] { loop([&](uint64_t) { mix<<<1, 1, 0, stream>>>(cells, cells, ++count); }); });
    refused("`copy` node", [&] {
        loop([](uint64_t i) { tick(i), cudaMemcpyAsync(cells + 2 + i, cells, 4, cudaMemcpyDeviceToDevice, stream); });
    });
    refused("`fill` node", [&] { loop([](uint64_t i) { cudaMemsetAsync(cells, i + 1, 4, stream); }); });
    refused("nodes, and then", [&] { loop([](uint64_t i) { tick(i); if (i % 100 == 99) tick(i); }); });
    graphlaunch::options thorough;
    thorough.check = GRAPHLAUNCH_CHECK_ALL;
    refused("to steps 330-335", [&] { graphlaunch::loop(stream, 1000, 6, [](uint64_t i) { tick(i == 333 ? 0 : i); }, thorough); });
    refused("waited for the GPU", [&] { loop([](uint64_t i) { tick(i), cudaStreamSynchronize(stream); }); });
    refused("default stream", [&] { loop([](uint64_t i) { tick(i), mix<<<1, 1>>>(cells, cells, 1); }); });
    refused("ordinary host memory", [&] {
        loop([&](uint64_t) { cudaMemcpyAsync(cells, &on_host, 4, cudaMemcpyHostToDevice, stream); });
    });
    refused("queued nothing", [&] { loop([](uint64_t) {}); });
    refused("my own", [&] { loop([](uint64_t i) { tick(i), throw std::runtime_error("my own"); }); });
    refused("returned 9 for step 0", [] { graphlaunch::loop(stream, 1000, 1, [](uint64_t) { return 9; }); });
    EXPECT(first_cell(0) == 0 && first_cell(1) == 0);
    graphlaunch::loop(stream, 1000, 6, tick);
    EXPECT(first_cell() == after(1000));
}

static void the_environment_forces_the_plain_loop() {
    setenv("GRAPHLAUNCH_PLAIN", "1", 1);
    uint64_t next = 0;
    graphlaunch::loop(stream, 1000, 1, [&](uint64_t i) { EXPECT(i == next++); });
    unsetenv("GRAPHLAUNCH_PLAIN");
    EXPECT(next == 1000);
}

static void the_per_thread_stream_and_an_open_capture_work() {
    const cudaStream_t own = stream;
    reset();
    stream = cudaStreamPerThread;
    graphlaunch::loop(stream, 600, 6, tick);
    EXPECT(first_cell() == after(600));

    cudaGraph_t graph;
    size_t nodes = 0;
    cudaStreamBeginCapture(stream = own, cudaStreamCaptureModeGlobal);
    graphlaunch::loop(stream, 60, 6, tick);
    EXPECT(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    EXPECT(cudaGraphGetNodes(graph, nullptr, &nodes) == cudaSuccess && nodes == 60);
}

static void library_calls_batch_with_the_same_bits() {
    const int n = 32;
    const float one = 1, zero = 0;
    std::vector<float> start(3 * n * n), results[2] = {start, start};
    for (size_t i = 0; i < start.size(); i++) start[i] = (i * 7 % 11 + 1) / (6.0f * n);
    float *const matrix = reinterpret_cast<float*>(cells), *const x[] = {matrix + n * n, matrix + 2 * n * n};
    cublasHandle_t blas;
    EXPECT(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS && cublasSetStream(blas, stream) == CUBLAS_STATUS_SUCCESS);
    const auto step = [&](uint64_t i) {
        cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, matrix, n, x[i % 2], n, &zero, x[1 - i % 2], n);
        return cublasSgemv(blas, CUBLAS_OP_T, n, n, &one, matrix, n, x[i % 2], 1, &zero, x[1 - i % 2], 1);
    };
    for (int batched = 0; batched < 2; batched++) {
        cudaMemcpy(cells, start.data(), start.size() * 4, cudaMemcpyHostToDevice);
        if (batched) graphlaunch::loop(stream, 501, 2, step);
        else for (int i = 0; i < 501; i++) step(i);
        cudaMemcpy(results[batched].data(), cells, start.size() * 4, cudaMemcpyDeviceToHost);
    }
    EXPECT(results[0] == results[1] && results[0] != start);
}

static void a_plan_runs_on_the_callers_memory_in_stream_order() {
    graphlaunch_plan* plan;
    graphlaunch_executable* count;
    cudaStream_t brief;
    int on_host[4];
    reset();
    SUCCEEDS(graphlaunch_plan_open("crates/capi/tests/count.toml", &plan));
    SUCCEEDS(graphlaunch_plan_load(plan, "cuda", &count));
    FAILS(graphlaunch_bind(count, "x", on_host, 16), INPUT, "cudaMalloc");
    SUCCEEDS(graphlaunch_bind(count, "x", cells, 16));
    cudaStreamCreate(&brief);
    int expected = 0;
    for (int round = 0; round < 200; round++) {
        const cudaStream_t queue = round < 100 ? brief : nullptr;
        mix<<<1, 1, 0, queue>>>(cells, cells, 1);
        SUCCEEDS(round < 150 ? graphlaunch_enqueue(count, queue) : graphlaunch_run(count));
        if (round == 99) cudaStreamDestroy(brief), cudaDeviceSynchronize();
        expected = (expected * 3 + 1) % 10007 + 3;
    }
    EXPECT(first_cell() == expected);
    graphlaunch_free(count);
    graphlaunch_plan_free(plan);
}

int main() {
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess && cudaMalloc(&cells, 4096 * sizeof *cells) == cudaSuccess);
    any_count_gives_the_plain_loops_result();
    the_host_sees_each_stretch_finished_and_can_stop();
    the_environment_forces_the_plain_loop();
    the_per_thread_stream_and_an_open_capture_work();
    a_plan_runs_on_the_callers_memory_in_stream_order();
    mistakes_are_refused_with_nothing_run();
    library_calls_batch_with_the_same_bits();
}
