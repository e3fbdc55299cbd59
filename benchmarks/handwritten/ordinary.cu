// Ordinary programs on the default stream, which know nothing of graphlaunch, and the same loops batched by hand.
//
//     ordinary PROGRAM N STEPS [BATCH]
//
// It prints "ready", and runs its loop once for each line of its input. After each it prints one line of JSON: the
// microseconds of a step, with the whole loop timed, and a hash of all its buffers. With BATCH the loop is batched
// by hand, and the time counts capture and instantiation.

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <thread>

#include "workloads.cuh"

using Clock = std::chrono::steady_clock;

static double microseconds_since(Clock::time_point start) {
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

__global__ void add(float* x, float value) { x[blockIdx.x * blockDim.x + threadIdx.x] += value; }

template <int K> __global__ void scale(float* x) { x[threadIdx.x] = x[threadIdx.x] * (1 - K * 1e-4f) + K; }

__global__ void announce(volatile int* flag, int value) { *flag = value; }

// The step is an argument, and the grid changes with it.
static Workload changing(State& state, int n) {
    float* x = state.zeros<float>(256 * n);
    return {{[=](const Queue& queue, int step) { add<<<1 + step % n, 256, 0, queue.stream>>>(x, step); }}};
}

// A wait after every `every` steps.
static Workload waiting_for(Workload workload, int every) {
    return {{[=](const Queue& queue, int step) {
        workload.solvers[0](queue, step);
        if (step % every == every - 1) CHECK(cudaDeviceSynchronize());
    }}};
}

static Workload irregular(State& state, int n) {
    float* x = state.zeros<float>(n);
    return {{[=, random = std::minstd_rand()](const Queue& queue, int) mutable {
        void (*const kernels[])(float*) = {scale<1>, scale<2>, scale<3>, scale<4>, scale<5>, scale<6>, scale<7>};
        kernels[random() % 7]<<<1, n, 0, queue.stream>>>(x);
    }}};
}

// Eight solvers that share nothing, one after the other.
static Workload in_turns(State& state, int n) {
    return {{[all = solvers(state, n).solvers](const Queue& queue, int step) {
        for (const Solver& solver : all) solver(queue, step);
    }}};
}

// The time from the last launch of each step until the host saw its result.
static std::vector<double> polling_times;

// The host launches `n` kernels, and polls for the last.
static Workload polling(State&, int n) {
    int* flag;
    CHECK(cudaHostAlloc(&flag, sizeof *flag, cudaHostAllocMapped));
    return {{[=](const Queue& queue, int step) {
        for (int i = 1; i <= n; i++) announce<<<1, 1, 0, queue.stream>>>(flag, i == n ? step : -1);
        const Clock::time_point start = Clock::now();
        while (*static_cast<volatile int*>(flag) != step) {}
        polling_times.push_back(microseconds_since(start));
    }}};
}

static double by_hand(const Solver& solver, int steps, int batch) {
    const Clock::time_point start = Clock::now();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(the_stream(), cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < batch; i++) solver({the_stream(), Edges::chevrons}, i);
    CHECK(cudaStreamEndCapture(the_stream(), &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < steps; i += batch) CHECK(cudaGraphLaunch(executable, the_stream()));
    CHECK(cudaDeviceSynchronize());
    return microseconds_since(start);
}

static double as_written(const Solver& solver, int steps) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < steps; i++) solver({nullptr, Edges::chevrons}, i);
    CHECK(cudaDeviceSynchronize());
    return microseconds_since(start);
}

static double median_polling_time() {
    std::sort(polling_times.begin(), polling_times.end());
    return polling_times.empty() ? 0 : polling_times[polling_times.size() / 2];
}

static long resident_kibibytes() {
    long size, resident;
    std::ifstream("/proc/self/statm") >> size >> resident;
    return 4 * resident;
}

int main(int argc, char** argv) {
    const std::map<std::string, std::function<Workload(State&, int)>> programs = {
        {"skeleton", skeleton},
        {"hotspot", hotspot},
        {"hotspot3d", hotspot3d},
        {"fdtd", fdtd},
        {"solvers", in_turns},
        {"changing", changing},
        {"waiting", [](State& state, int n) { return waiting_for(changing(state, n), 1); }},
        {"long", [](State& state, int n) { return waiting_for(hotspot(state, n), 10); }},
        {"irregular", irregular},
        {"polling", polling},
    };
    if (argc < 4 || !programs.count(argv[1]) || (argc > 4 && atoi(argv[4]) < 1))
        return fputs("usage: ordinary PROGRAM N STEPS [BATCH]\n", stderr), 2;
    const int steps = atoi(argv[3]);
    has_only_default_stream = argc == 4;
    State state;
    const Workload workload = programs.at(argv[1])(state, atoi(argv[2]));
    const Solver& solver = workload.solvers[0];
    // One step loads the kernels, which no form of the loop should be charged for.
    as_written(solver, 1);
    const auto restore = [&] { state.restore(), workload.prepare(nullptr), CHECK(cudaDeviceSynchronize()); };

    std::cout << "ready" << std::endl;
    for (std::string line; std::getline(std::cin, line);) {
        restore();
        const double time = argc == 4 ? as_written(solver, steps) : by_hand(solver, steps, atoi(argv[4]));
        const std::vector<char> bytes = state.contents();
        printf(R"({"microseconds":%.4f,"hash":"%zx","resident_kibibytes":%ld,"polled":%.1f})" "\n", time / steps,
               std::hash<std::string_view>()({bytes.data(), bytes.size()}), resident_kibibytes(), median_polling_time());
        fflush(stdout);
    }
}
