// Fusion by hand in CUDA C++: the peers that generated kernels are measured against.
//
//     nvcc -O3 -std=c++17 -arch=sm_90 -fmad=false peers.cu -o peers
//     peers [heat|nested]
//
// Prints a line of JSON for each case. Times are medians in microseconds by the wall clock, without
// graph creation.
//
//     heat    graph_us   a pass, in a graph of 96 one-pass kernels
//             tiled_us   a pass, with the best of the hand-picked tilings, which `tiling` names
//             same_bits  whether every tiling ended with the graph's bits
//     nested  call_us    a synchronised call: a kernel, one value read by the host, another kernel

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>

#include "../handwritten/device.cuh"

constexpr int PASSES = 1920, BATCH = 96, HEAT_RUNS = 7;
constexpr int NESTED_CELLS = 1 << 20, NESTED_CALLS = 301;

cudaStream_t stream;

double median_microseconds(int runs, const std::function<void()>& prepare, const std::function<void()>& work) {
    std::vector<double> times;
    for (int run = 0; run < runs; run++) {
        prepare();
        const auto start = std::chrono::steady_clock::now();
        work();
        CHECK(cudaStreamSynchronize(stream));
        times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    return times[runs / 2];
}

// The rules of heat2d.toml and heat3d.toml.
template <int LAYERS>
__device__ float rule(float t, float west, float east, float north, float south, float below, float above, float p) {
    if (LAYERS > 1) return 0.39f * t + 0.1f * (west + east + north + south + below + above) + 0.01f * p;
    return t + 0.01f * (p + (north + south - 2 * t) * 3.f + (west + east - 2 * t) * 3.f + (0.5f - t) * 0.1f);
}

template <int LAYERS> __global__ void one_pass(const float* from, float* to, const float* power, int n) {
    const int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, z = blockIdx.z;
    const int plane = n * n, i = z * plane + y * n + x;
    to[i] = rule<LAYERS>(from[i], from[x ? i - 1 : i], from[x < n - 1 ? i + 1 : i], from[y ? i - n : i],
                         from[y < n - 1 ? i + n : i], from[z ? i - plane : i], from[z < LAYERS - 1 ? i + plane : i],
                         power[i]);
}

// A block holds EDGE x EDGE columns, makes DEPTH passes, and stores the columns that are still right.
// A thread keeps ROWS of them in registers.
template <int LAYERS, int EDGE, int ROWS, int DEPTH>
__global__ void __launch_bounds__(EDGE* EDGE / ROWS) tiled(const float* from, float* to, const float* power, int n) {
    extern __shared__ float tiles[];
    const int column = threadIdx.x, row = threadIdx.y * ROWS;
    const int x = blockIdx.x * (EDGE - 2 * DEPTH) - DEPTH + column, y = blockIdx.y * (EDGE - 2 * DEPTH) - DEPTH + row;
    const int west = column && x > 0 ? -1 : 0, east = column < EDGE - 1 && x < n - 1 ? 1 : 0;
    float t[LAYERS][ROWS], p[LAYERS][ROWS], next[LAYERS][ROWS];
#define EACH_CELL _Pragma("unroll") for (int z = 0; z < LAYERS; z++) for (int r = 0; r < ROWS; r++)

    asm volatile("griddepcontrol.wait;" ::: "memory");
    EACH_CELL {
        const int i = (z * n + min(max(y + r, 0), n - 1)) * n + min(max(x, 0), n - 1);
        t[z][r] = from[i];
        p[z][r] = power[i];
    }
#pragma unroll 2
    for (int pass = 0; pass < DEPTH; pass++) {
        float* const own = tiles + (pass & 1) * LAYERS * EDGE * EDGE + row * EDGE + column;
        EACH_CELL own[(z * EDGE + r) * EDGE] = t[z][r];
        __syncthreads();
        EACH_CELL {
            const float *cell = own + (z * EDGE + r) * EDGE, here = t[z][r];
            const float north = y + r <= 0 ? here : r ? t[z][r ? r - 1 : 0] : cell[row ? -EDGE : 0];
            const float south = y + r >= n - 1 ? here
                                : r < ROWS - 1 ? t[z][r < ROWS - 1 ? r + 1 : 0]
                                               : cell[row + ROWS < EDGE ? EDGE : 0];
            next[z][r] = rule<LAYERS>(here, cell[west], cell[east], north, south, t[z ? z - 1 : z][r],
                                      t[z < LAYERS - 1 ? z + 1 : z][r], p[z][r]);
        }
        EACH_CELL t[z][r] = next[z][r];
    }
    EACH_CELL {
        const bool is_right = column >= DEPTH && column < EDGE - DEPTH && row + r >= DEPTH && row + r < EDGE - DEPTH;
        if (is_right && x < n && y + r < n) to[(z * n + y + r) * n + x] = t[z][r];
    }
#undef EACH_CELL
}

template <int LAYERS> class Heat {
  public:
    explicit Heat(int n) : n(n) {
        const size_t cells = size_t(n) * n * LAYERS;
        fields[0] = state.random<float>(cells, 0, 1);
        fields[1] = state.zeros<float>(cells);
        power = state.random<float>(cells, 0, 1);
        graph_us = time(1, [&](const float* from, float* to) {
            one_pass<LAYERS><<<dim3(n / 32, n / 8, LAYERS), dim3(32, 8), 0, stream>>>(from, to, power, n);
        });
        expected = result();
    }

    template <int EDGE, int ROWS, int DEPTH> Heat& tile() {
        const auto kernel = tiled<LAYERS, EDGE, ROWS, DEPTH>;
        const int blocks = (n - 1) / (EDGE - 2 * DEPTH) + 1, shared = 2 * LAYERS * EDGE * EDGE * sizeof(float);
        CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
        cudaLaunchAttribute overlap{};
        overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config{dim3(blocks, blocks), dim3(EDGE, EDGE / ROWS), shared, stream, &overlap, 1};
        const double us = time(DEPTH, [&](const float* from, float* to) {
            CHECK(cudaLaunchKernelEx(&config, kernel, from, to, power, n));
        });
        same_bits &= result() == expected;
        if (tiling.empty() || us < tiled_us) {
            tiled_us = us;
            tiling = "edge " + std::to_string(EDGE) + ", rows " + std::to_string(ROWS) + ", depth " + std::to_string(DEPTH);
        }
        return *this;
    }

    void print() const {
        printf(R"({"workload": "heat", "n": %d, "layers": %d, "graph_us": %.3f, "tiled_us": %.3f, "tiling": "%s", )"
               R"("same_bits": %s})" "\n",
               n, LAYERS, graph_us, tiled_us, tiling.c_str(), same_bits ? "true" : "false");
    }

  private:
    double time(int depth, const std::function<void(const float*, float*)>& launch) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        for (int k = 0; k < BATCH / depth; k++) launch(fields[k % 2], fields[1 - k % 2]);
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
        const double us = median_microseconds(HEAT_RUNS, [&] { state.restore(); }, [&] {
            for (int batch = 0; batch < PASSES / BATCH; batch++) CHECK(cudaGraphLaunch(executable, stream));
        });
        CHECK(cudaGraphExecDestroy(executable));
        CHECK(cudaGraphDestroy(graph));
        return us / PASSES;
    }

    std::vector<char> result() const {
        std::vector<char> bytes(size_t(n) * n * LAYERS * sizeof(float));
        copy(bytes.data(), fields[0], bytes.size());
        return bytes;
    }

    int n;
    State state;
    float* fields[2];
    const float* power;
    std::vector<char> expected;
    double graph_us = 0, tiled_us = 0;
    std::string tiling;
    bool same_bits = true;
};

template <int DEPTH> __device__ float four_a_level(float x) {
#pragma unroll
    for (int level = 0; level < DEPTH; level++) x = tanhf(fmaxf(x * 1.01f + 0.1f, 0.f));
    return x;
}

// One side of the break of examples/nested.
template <int DEPTH> __global__ void side(const float4* from, float4* to) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    const float4 x = from[i];
    to[i] = {four_a_level<DEPTH>(x.x), four_a_level<DEPTH>(x.y), four_a_level<DEPTH>(x.z), four_a_level<DEPTH>(x.w)};
}

template <int DEPTH> void nested() {
    State state;
    const auto x = (const float4*)state.random<float>(NESTED_CELLS, -1, 1);
    const auto y = (float4*)state.zeros<float>(NESTED_CELLS);
    float* seen;
    CHECK(cudaMallocHost(&seen, sizeof(float)));
    const double us = median_microseconds(NESTED_CALLS, [] {}, [&] {
        side<DEPTH><<<NESTED_CELLS / 1024, 256, 0, stream>>>(x, y);
        CHECK(cudaMemcpyAsync(seen, y, sizeof(float), cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        side<DEPTH><<<NESTED_CELLS / 1024, 256, 0, stream>>>(y, y);
    });
    printf(R"({"workload": "nested", "depth": %d, "call_us": %.1f})" "\n", DEPTH, us);
}

int main(int count, char** words) {
    const std::string only = count > 1 ? words[1] : "";
    if (count > 2 || (count == 2 && only != "heat" && only != "nested")) {
        fprintf(stderr, "usage: peers [heat|nested]\n");
        return 2;
    }
    stream = the_stream();
    if (only != "nested") {
        for (int n : {64, 256, 512, 1024, 2048}) {
            Heat<1> heat(n);
            heat.tile<32, 2, 8>().tile<32, 2, 12>().tile<64, 4, 8>().tile<64, 8, 8>().tile<64, 4, 16>();
            heat.tile<128, 16, 12>().print();
        }
        for (int n : {64, 512}) {
            Heat<8>(n).tile<16, 1, 4>().tile<16, 1, 6>().tile<32, 1, 2>().tile<32, 1, 4>().tile<32, 2, 4>().print();
        }
    }
    if (only != "heat") {
        nested<1>();
        nested<2>();
        nested<4>();
        nested<8>();
    }
}
