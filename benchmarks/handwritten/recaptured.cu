// Loops whose steps differ, or that a flag ends, through graphlaunch.hpp and by hand.
//
// Prints one line of JSON: microseconds a step, as medians of runs taken in turns.
//
//     stream_us      the step is an argument: plain launches
//     recaptured_us  batches of 50, each captured afresh and put into one executable by an update
//     loop_us        graphlaunch::loop
//     tested_us      a flag ends the loop: a launch, a copy of the flag and a wait in each step
//     until_us       graphlaunch::loop_until
//     replayed_us    the same, with GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY

#include <algorithm>
#include <chrono>
#include <functional>
#include <graphlaunch.hpp>

#include "device.cuh"

constexpr int STEPS = 20000, FLAGGED_STEPS = 2000, BATCH = 50, RUNS = 5;

__global__ void add(float* x, float value) { x[threadIdx.x] += value; }
__global__ void count_up(float* x, int* flag) { *flag = ++*x == FLAGGED_STEPS; }

int main() {
    State state;
    float* const x = state.zeros<float>(256);
    int* const flag = state.zeros<int>(1);
    const cudaStream_t stream = the_stream();
    const auto changing = [&](int i) { add<<<1, 256, 0, stream>>>(x, i); };
    const auto counting = [&](int) { count_up<<<1, 1, 0, stream>>>(x, flag); };

    const auto recaptured = [&] {
        cudaGraphExec_t executable = nullptr;
        for (int first = 0; first < STEPS; first += BATCH) {
            cudaGraph_t graph;
            cudaGraphExecUpdateResultInfo info;
            CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
            for (int i = first; i < first + BATCH; i++) changing(i);
            CHECK(cudaStreamEndCapture(stream, &graph));
            CHECK(executable ? cudaGraphExecUpdate(executable, graph, &info) : cudaGraphInstantiate(&executable, graph));
            CHECK(cudaGraphLaunch(executable, stream));
            CHECK(cudaGraphDestroy(graph));
        }
        CHECK(cudaGraphExecDestroy(executable));
    };
    graphlaunch::options replaying;
    replaying.check = GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY;
    const struct {
        const char* name;
        int steps;
        std::function<void()> run;
    } rivals[] = {
        {"stream", STEPS, [&] { for (int i = 0; i < STEPS; i++) changing(i); }},
        {"recaptured", STEPS, recaptured},
        {"loop", STEPS, [&] { graphlaunch::loop(stream, STEPS, 1, changing); }},
        {"tested", FLAGGED_STEPS, [&] { for (int set = 0; !set;) counting(0), copy(&set, flag, sizeof set); }},
        {"until", FLAGGED_STEPS, [&] { graphlaunch::loop_until(stream, STEPS, 1, flag, counting); }},
        {"replayed", FLAGGED_STEPS, [&] { graphlaunch::loop_until(stream, STEPS, 1, flag, counting, replaying); }},
    };

    using Clock = std::chrono::steady_clock;
    std::vector<double> times[6];
    std::vector<char> results[6];
    for (int run = 0; run <= RUNS; run++) {
        for (int rival = 0; rival < 6; rival++) {
            state.restore();
            const Clock::time_point start = Clock::now();
            rivals[rival].run();
            CHECK(cudaStreamSynchronize(stream));
            const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
            if (run > 0) times[rival].push_back(elapsed.count() / rivals[rival].steps);
            results[rival] = state.contents();
        }
    }
    bool same_bits = true;
    for (int rival = 0; rival < 6; rival++) {
        std::sort(times[rival].begin(), times[rival].end());
        printf(R"(%c"%s_us":%.4f)", rival ? ',' : '{', rivals[rival].name, times[rival][RUNS / 2]);
        same_bits &= results[rival] == results[rival / 3 * 3];
    }
    puts("}");
    return !same_bits;
}
