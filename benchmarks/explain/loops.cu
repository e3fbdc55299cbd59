// Main loops with the habits of real solvers: the step as an argument, changing grids, waits and read-backs.
// Each prints its time and a sum of its result.
//
//     loops NAME PASSES

#include <chrono>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "../handwritten/device.cuh"

constexpr int BLOCK = 256;

int blocks_for(int threads) { return (threads + BLOCK - 1) / BLOCK; }

__device__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void relax(const float* u, float* next, int n) {
    const int at = thread_number(), x = at % n, y = at / n;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1) next[at] = (u[at - 1] + u[at + 1] + u[at - n] + u[at + n]) / 4;
}

// One block, so that the order of the sum is fixed.
__global__ void dot(const float* a, const float* b, int n, float* result) {
    __shared__ float sums[BLOCK];
    float sum = 0;
    for (int at = threadIdx.x; at < n; at += BLOCK) sum += a[at] * b[at];
    sums[threadIdx.x] = sum;
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) *result = sums[0];
}

__global__ void multiply(const float* p, float* q, int n) {
    const int at = thread_number();
    if (at < n) q[at] = 2 * p[at] - (at > 0 ? p[at - 1] : 0) - (at < n - 1 ? p[at + 1] : 0);
}

// to = base + sign * above / below * along
__global__ void advance(float* to, const float* base, const float* along, const float* above, const float* below,
                        float sign, int n) {
    const int at = thread_number();
    if (at < n) to[at] = base[at] + sign * *above / (*below + 1e-30f) * along[at];
}

__global__ void cheapest(const float* costs, float* next, const float* wall, int row, int n) {
    const int at = thread_number();
    if (at >= n) return;
    next[at] = wall[(at + row) % n] + fminf(costs[at], fminf(costs[max(at - 1, 0)], costs[min(at + 1, n - 1)]));
}

__global__ void factors(const float* a, float* column, int pivot, int n) {
    const int row = pivot + 1 + thread_number();
    if (row < n) column[row] = a[row * n + pivot] / (fabsf(a[pivot * n + pivot]) + n);
}

__global__ void eliminate(float* a, const float* column, int pivot, int n) {
    const int left = n - pivot - 1, row = pivot + 1 + thread_number() / left, x = pivot + 1 + thread_number() % left;
    if (row < n) a[row * n + x] -= column[row] * a[pivot * n + x];
}

__global__ void compare(float* keys, int run, int distance) {
    const int at = thread_number(), other = at ^ distance;
    if (other > at && (keys[at] > keys[other]) == ((at & run) == 0)) {
        const float key = keys[at];
        keys[at] = keys[other], keys[other] = key;
    }
}

struct Loop {
    std::function<void(int pass)> pass;
    const float* result;
};

float read(const float* number) {
    float value;
    CHECK(cudaMemcpy(&value, number, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

// A Jacobi solver, which reads a norm back after every `sweeps` sweeps, or never.
Loop jacobi(State& state, int n, int sweeps) {
    float* u[] = {state.random<float>(n * n, 0, 1), state.zeros<float>(n * n)};
    float* norm = state.zeros<float>(1);
    const auto pass = [=](int step) {
        relax<<<blocks_for(n * n), BLOCK>>>(u[step % 2], u[1 - step % 2], n);
        if (sweeps == 0 || (step + 1) % sweeps != 0) return;
        dot<<<1, BLOCK>>>(u[1 - step % 2] + n, u[1 - step % 2] + n, n, norm);
        if (read(norm) < 0) exit(1);
    };
    return {pass, u[0]};
}

Loop gradients(State& state, int n, bool reads_back) {
    float *x = state.zeros<float>(n), *r = state.random<float>(n, 0, 1), *p = state.zeros<float>(n);
    float *q = state.zeros<float>(n), *sums = state.random<float>(3, 1, 2);
    const auto pass = [=](int step) {
        float *now = sums + step % 2, *before = sums + 1 - step % 2, *curvature = sums + 2;
        dot<<<1, BLOCK>>>(r, r, n, now);
        advance<<<blocks_for(n), BLOCK>>>(p, r, p, now, before, 1, n);
        multiply<<<blocks_for(n), BLOCK>>>(p, q, n);
        dot<<<1, BLOCK>>>(p, q, n, curvature);
        advance<<<blocks_for(n), BLOCK>>>(x, x, p, now, curvature, 1, n);
        advance<<<blocks_for(n), BLOCK>>>(r, r, q, now, curvature, -1, n);
        if (reads_back && read(now) < 0) exit(1);
    };
    return {pass, x};
}

Loop paths(State& state, int n, bool waits) {
    float* costs[] = {state.zeros<float>(n), state.zeros<float>(n)};
    const float* wall = state.random<float>(n, 0, 1);
    const auto pass = [=](int row) {
        cheapest<<<blocks_for(n), BLOCK>>>(costs[row % 2], costs[1 - row % 2], wall, row, n);
        if (waits) CHECK(cudaDeviceSynchronize());
    };
    return {pass, costs[0]};
}

Loop gaussian(State& state, int n) {
    float *a = state.random<float>(n * n, 0, 1), *column = state.zeros<float>(n);
    const auto pass = [=](int step) {
        const int pivot = step % (n - 1), left = n - pivot - 1;
        factors<<<blocks_for(left), BLOCK>>>(a, column, pivot, n);
        CHECK(cudaDeviceSynchronize());
        eliminate<<<blocks_for(left * left), BLOCK>>>(a, column, pivot, n);
        CHECK(cudaDeviceSynchronize());
    };
    return {pass, a};
}

// A pass is one stage of a bitonic sort.
Loop bitonic(State& state, int n) {
    float* keys = state.random<float>(n, 0, 1);
    std::vector<std::pair<int, int>> stages;
    for (int run = 2; run <= n; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) stages.push_back({run, distance});
    }
    const auto pass = [=](int step) {
        const auto [run, distance] = stages[step % stages.size()];
        compare<<<n / BLOCK, BLOCK>>>(keys, run, distance);
    };
    return {pass, keys};
}

int main(int argc, char** argv) {
    State state;
    const std::map<std::string, std::function<Loop()>> loops = {
        {"jacobi", [&] { return jacobi(state, 128, 0); }},
        {"jacobi-large", [&] { return jacobi(state, 2048, 0); }},
        {"jacobi-reads", [&] { return jacobi(state, 128, 1); }},
        {"jacobi-reads-rarely", [&] { return jacobi(state, 128, 50); }},
        {"gradients", [&] { return gradients(state, 4096, false); }},
        {"gradients-reads", [&] { return gradients(state, 4096, true); }},
        {"paths", [&] { return paths(state, 10000, false); }},
        {"paths-waits", [&] { return paths(state, 10000, true); }},
        {"gaussian-waits", [&] { return gaussian(state, 256); }},
        {"bitonic", [&] { return bitonic(state, 1 << 14); }},
    };
    if (argc != 3 || !loops.count(argv[1])) {
        fputs("usage: loops NAME PASSES, where NAME is one of", stderr);
        for (const auto& loop : loops) fprintf(stderr, " %s", loop.first.c_str());
        fputs("\n", stderr);
        return 2;
    }
    const Loop loop = loops.at(argv[1])();
    state.restore();
    const auto start = std::chrono::steady_clock::now();
    for (int pass = 0, passes = atoi(argv[2]); pass < passes; pass++) loop.pass(pass);
    CHECK(cudaGetLastError());
    std::vector<float> result(1024);
    CHECK(cudaMemcpy(result.data(), loop.result, result.size() * sizeof(float), cudaMemcpyDeviceToHost));
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    printf("%.6f s, sum %.9g\n", took.count(), std::accumulate(result.begin(), result.end(), 0.0));
}
