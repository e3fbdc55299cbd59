// The examples driven by hand-written CUDA C++: the peers that graphlaunch is measured against.
//
//     nvcc -O3 -std=c++17 -arch=sm_90 handwritten.cu -o handwritten
//     handwritten WORKLOAD N STEPS [RUNS]
//
// Prints one line of JSON. Times are microseconds a step by the wall clock, with one synchronise at
// the end: the median of RUNS runs from the same state, after a warm-up, without graph creation.
//
//     stream_us        one launch for each kernel
//     graph_us         a captured line of 100 steps, replayed
//     programmatic_us  that line with programmatic edges, and kernels that wait first
//     branches_us      where there are several solvers: one such line for each, side by side
//     same_bits        whether all of them ended with the same bits

#include <algorithm>
#include <chrono>
#include <climits>
#include <map>
#include <string>

#include "workloads.cuh"

constexpr int BATCH = 100;  // even, so that swapped buffers are back in place after each replay
constexpr int DEFAULT_RUNS = 9;

// Queues this many steps, starting from an even one.
using Steps = std::function<void(int count)>;

cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

Steps in_line(const Workload& workload, Queue queue) {
    return [&workload, queue](int count) {
        for (int step = 0; step < count; step++) {
            for (const Solver& solver : workload.solvers) solver(queue, step);
        }
    };
}

Steps in_branches(const Workload& workload, cudaStream_t trunk) {
    std::vector<cudaStream_t> branches(workload.solvers.size());
    std::generate(branches.begin(), branches.end(), new_stream);
    cudaEvent_t event;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return [=, &workload](int count) {
        CHECK(cudaEventRecord(event, trunk));
        for (cudaStream_t branch : branches) CHECK(cudaStreamWaitEvent(branch, event));
        for (int step = 0; step < count; step++) {
            for (size_t i = 0; i < branches.size(); i++) {
                workload.solvers[i]({branches[i], Edges::programmatic}, step);
            }
        }
        for (cudaStream_t branch : branches) {
            CHECK(cudaEventRecord(event, branch));
            CHECK(cudaStreamWaitEvent(trunk, event));
        }
    };
}

struct Bench {
    const State& state;
    const Workload& workload;
    cudaStream_t stream;
    int steps, runs;
    std::vector<char> first_result = {};
    bool same_bits = true;

    double time_launches(const Steps& queue_steps) {
        return median([&] { queue_steps(steps); });
    }

    double time_replays(const Steps& queue_steps) {
        const cudaGraphExec_t batch = capture(queue_steps, BATCH);
        const cudaGraphExec_t rest = steps % BATCH ? capture(queue_steps, steps % BATCH) : nullptr;
        const double time = median([&] {
            for (int i = 0; i < steps / BATCH; i++) CHECK(cudaGraphLaunch(batch, stream));
            if (rest) CHECK(cudaGraphLaunch(rest, stream));
        });
        CHECK(cudaGraphExecDestroy(batch));
        if (rest) CHECK(cudaGraphExecDestroy(rest));
        return time;
    }

    cudaGraphExec_t capture(const Steps& queue_steps, int count) const {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        queue_steps(count);
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
        CHECK(cudaGraphDestroy(graph));
        return executable;
    }

    double median(const std::function<void()>& queue_all) {
        using Clock = std::chrono::steady_clock;
        std::vector<double> times;
        for (int run = 0; run <= runs; run++) {
            state.restore();
            const Clock::time_point start = Clock::now();
            workload.prepare(stream);
            queue_all();
            CHECK(cudaStreamSynchronize(stream));
            const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
            if (run > 0) times.push_back(elapsed.count() / steps);
        }
        // Compared only after the last run, so that the GPU does not fall idle between runs.
        if (first_result.empty()) first_result = state.contents();
        else same_bits &= state.contents() == first_result;

        std::sort(times.begin(), times.end());
        return (times[(runs - 1) / 2] + times[runs / 2]) / 2;
    }
};

[[noreturn]] void usage() {
    fputs("usage: handwritten skeleton|hotspot|hotspot3d|fdtd|solvers N STEPS [RUNS]\n"
          "N, STEPS and RUNS are positive whole numbers.\n", stderr);
    exit(2);
}

int positive(const char* text) {
    char* end;
    const long value = strtol(text, &end, 10);
    if (*end || value < 1 || value >= INT_MAX) usage();
    return int(value);
}

int main(int argc, char** argv) {
    const std::map<std::string, Workload (*)(State&, int)> workloads = {
        {"skeleton", skeleton}, {"hotspot", hotspot}, {"hotspot3d", hotspot3d},
        {"fdtd", fdtd},         {"solvers", solvers},
    };
    if (argc < 4 || argc > 5 || !workloads.count(argv[1])) usage();
    const int n = positive(argv[2]), steps = positive(argv[3]);
    const int runs = argc == 5 ? positive(argv[4]) : DEFAULT_RUNS;

    cudaDeviceProp device;
    CHECK(cudaGetDeviceProperties(&device, 0));
    State state;
    const Workload workload = workloads.at(argv[1])(state, n);
    const cudaStream_t stream = the_stream();
    Bench bench{state, workload, stream, steps, runs};

    std::vector<std::pair<const char*, double>> columns = {
        {"stream_us", bench.time_launches(in_line(workload, {stream, Edges::plain}))},
        {"graph_us", bench.time_replays(in_line(workload, {stream, Edges::plain}))},
        {"programmatic_us", bench.time_replays(in_line(workload, {stream, Edges::programmatic}))},
    };
    if (workload.solvers.size() > 1) {
        columns.push_back({"branches_us", bench.time_replays(in_branches(workload, stream))});
    }

    printf(R"({"workload":"%s","n":%d,"steps":%d,"device":"%s")", argv[1], n, steps, device.name);
    for (const auto& [name, time] : columns) printf(R"(,"%s":%.4f)", name, time);
    printf(",\"same_bits\":%s}\n", bench.same_bits ? "true" : "false");
    return bench.same_bits ? 0 : 1;
}
