// Conjugate gradients driven by hand: the peers of examples/cg/plan.toml.
//
//     nvcc -O3 -std=c++17 -arch=sm_90 cg.cu -o cg
//     cg N B_FILE
//
// B_FILE has the right-hand side as text. Prints one line of JSON, with microseconds a solve:
//
//     stream_us      plain launches; the host reads the flag after each pass
//     host_check_us  a graph of one pass with programmatic edges; the host reads the flag after each
//     while_us       a WHILE node of one pass with programmatic edges, whose last kernel sets the condition
//
// The flag is in mapped host memory where the host reads it, so no copy is needed.

#include <algorithm>
#include <chrono>
#include <functional>

#include "device.cuh"
#include "kernels.cuh"

constexpr double TOLERANCE = 1e-9;
constexpr int MOST_PASSES = 10000, RUNS = 21;

__global__ void turn_and_decide(const double* r, const double* rr_parts, const double* rr, double* p, int* done,
                                int cells, double tolerance, cudaGraphConditionalHandle handle) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    inlined::turn(r, rr_parts, rr, p, done, cells, tolerance);
    if (blockIdx.x == 0 && threadIdx.x == 0 && *done) cudaGraphSetConditional(handle, 0);
}

int main(int argc, char** argv) {
    FILE* file = argc == 3 ? fopen(argv[2], "r") : nullptr;
    if (!file) return fputs("usage: cg N B_FILE\n", stderr), 2;
    const int n = atoi(argv[1]), cells = n * n, blocks = (cells + 255) / 256;
    std::vector<double> right_side(cells);
    for (double& value : right_side) {
        if (fscanf(file, "%lf", &value) != 1) return fputs("cg: the file is too short\n", stderr), 2;
    }

    State state;
    const auto field = [&] { return state.zeros<double>(cells); };
    double *b = field(), *x = field(), *r = field(), *p = field(), *q = field();
    double *pq_parts = field(), *rr_parts = field(), *rr = field();
    int *device_done = state.zeros<int>(1), *host_done, passes = 0;
    copy(b, right_side.data(), 8 * cells);
    CHECK(cudaMallocHost(&host_done, sizeof(int)));
    const cudaStream_t stream = the_stream();

    const auto start = [&] { unchanged::start<<<blocks, 256, 0, stream>>>(b, x, r, p, rr_parts, cells); };
    const auto most_of_pass = [&](Queue queue) {
        queue.launch(unchanged::apply, waiting::apply, cells, 256, p, q, pq_parts, rr_parts, rr, n);
        queue.launch(unchanged::descend, waiting::descend, cells, 256, p, q, pq_parts, rr, x, r, rr_parts, cells);
    };
    const auto pass = [&](Queue queue) {
        most_of_pass(queue);
        queue.launch(unchanged::turn, waiting::turn, cells, 256, r, rr_parts, rr, p, host_done, cells, TOLERANCE);
    };
    const auto checked_by_host = [&](const std::function<void()>& queue_pass) {
        start();
        for (passes = 0, *host_done = 0; passes < MOST_PASSES && !*(volatile int*)host_done; passes++) {
            queue_pass();
            CHECK(cudaStreamSynchronize(stream));
        }
    };
    std::vector<std::vector<double>> results;
    const auto median = [&](const std::function<void()>& solve) {
        std::vector<double> times;
        for (int run = 0; run < RUNS; run++) {
            const auto began = std::chrono::steady_clock::now();
            solve();
            times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count());
        }
        results.emplace_back(cells);
        copy(results.back().data(), x, 8 * cells);
        std::sort(times.begin(), times.end());
        return times[RUNS / 2];
    };

    cudaGraph_t graph;
    cudaGraphExec_t one_pass, whole;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    pass({stream, Edges::programmatic});
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&one_pass, graph, 0));

    cudaGraphConditionalHandle handle;
    cudaGraphNode_t node;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphConditionalHandleCreate(&handle, graph, 1, cudaGraphCondAssignDefault));
    cudaGraphNodeParams loop{cudaGraphNodeTypeConditional};
    loop.conditional.handle = handle;
    loop.conditional.type = cudaGraphCondTypeWhile;
    loop.conditional.size = 1;
    CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
    CHECK(cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                        cudaStreamCaptureModeThreadLocal));
    const Queue queue{stream, Edges::programmatic};
    most_of_pass(queue);
    queue.launch(turn_and_decide, turn_and_decide, cells, 256, r, rr_parts, rr, p, device_done, cells, TOLERANCE, handle);
    CHECK(cudaStreamEndCapture(stream, nullptr));
    CHECK(cudaGraphInstantiate(&whole, graph, 0));

    const double stream_us = median([&] { checked_by_host([&] { pass({stream, Edges::plain}); }); });
    const double host_check_us = median([&] { checked_by_host([&] { CHECK(cudaGraphLaunch(one_pass, stream)); }); });
    const double while_us = median([&] {
        start();
        CHECK(cudaGraphLaunch(whole, stream));
        CHECK(cudaStreamSynchronize(stream));
    });
    const bool same_bits = results[0] == results[1] && results[0] == results[2];
    printf(R"({"passes":%d,"stream_us":%.1f,"host_check_us":%.1f,"while_us":%.1f,"same_bits":%s})" "\n",
           passes, stream_us, host_check_us, while_us, same_bits ? "true" : "false");
    return !same_bits;
}
