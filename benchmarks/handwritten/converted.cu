// A plain CUDA C++ Hotspot, converted with the one call of graphlaunch.hpp, beside graphs batched by hand.
//
//     converted N STEPS
//
// Prints one line of JSON: microseconds a step, as medians of runs taken in turns from the same state.
//
//     stream_us     the loop as it was
//     replay_us     a graph of 100 steps that was made beforehand
//     batched_us    capturing, instantiating and replaying a graph: the best of batches of 20, 50, 100 and 200
//     converted_us  the one call, with its graphs' creation
//     sampled_us    the same with GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY, and so with its checks

#include <algorithm>
#include <chrono>
#include <graphlaunch.hpp>

#include "workloads.cuh"

constexpr int RUNS = 15;

int main(int argc, char** argv) {
    const int n = argc == 3 ? atoi(argv[1]) : 0, steps = argc == 3 ? atoi(argv[2]) : 0;
    if (n < 1 || steps < 1 || steps % 200) return fputs("usage: converted N STEPS, a multiple of 200\n", stderr), 2;
    State state;
    const Solver solver = hotspot(state, n).solvers[0];
    const cudaStream_t stream = the_stream();
    const auto step = [&](int i) { solver({stream, Edges::plain}, i); };

    const auto capture = [&](int batch) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        for (int i = 0; i < batch; i++) step(i);
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
        return std::pair(graph, executable);
    };
    const auto replay = [&](cudaGraphExec_t executable, int batch) {
        for (int i = 0; i < steps; i += batch) CHECK(cudaGraphLaunch(executable, stream));
    };
    const cudaGraphExec_t ready = capture(100).second;
    graphlaunch::options replaying;
    replaying.check = GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY;
    std::vector<std::function<void()>> rivals = {
        [&] { for (int i = 0; i < steps; i++) step(i); },
        [&] { replay(ready, 100); },
        [&] { graphlaunch::loop(stream, steps, 2, step); },
        [&] { graphlaunch::loop(stream, steps, 2, step, replaying); },
    };
    for (int batch : {20, 50, 100, 200}) {
        rivals.push_back([&, batch] {
            const auto [graph, executable] = capture(batch);
            replay(executable, batch);
            CHECK(cudaGraphDestroy(graph));
            CHECK(cudaGraphExecDestroy(executable));
        });
    }

    using Clock = std::chrono::steady_clock;
    std::vector<std::vector<double>> times(rivals.size());
    std::vector<char> expected;
    bool same_bits = true;
    for (int run = 0; run <= RUNS; run++) {
        for (size_t rival = 0; rival < rivals.size(); rival++) {
            state.restore();
            const Clock::time_point start = Clock::now();
            rivals[rival]();
            CHECK(cudaStreamSynchronize(stream));
            const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
            if (run > 0) times[rival].push_back(elapsed.count() / steps);
            else if (rival == 0) expected = state.contents();
            else same_bits &= state.contents() == expected;
        }
    }
    std::vector<double> medians;
    for (auto& own : times) std::sort(own.begin(), own.end()), medians.push_back(own[RUNS / 2]);
    printf(R"({"stream_us":%.4f,"replay_us":%.4f,"converted_us":%.4f,"sampled_us":%.4f,"batched_us":%.4f,)"
           R"("same_bits":%s})" "\n",
           medians[0], medians[1], medians[2], medians[3], *std::min_element(medians.begin() + 4, medians.end()),
           same_bits ? "true" : "false");
    return !same_bits;
}
