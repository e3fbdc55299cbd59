// The batched loop around the CUDA runtime and cuBLAS, which need a real GPU. loops.cpp tests the rest.

#include <cublas_v2.h>

#include <graphlaunch.hpp>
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

static void any_count_gives_the_plain_loops_result() {
    for (int steps : {0, 1, 5, 12, 13, 100, 10001}) {
        reset();
        int calls = 0;
        graphlaunch::loop(stream, steps, 6, [&](uint64_t i) { calls++, tick(i); });
        EXPECT(first_cell(steps % 2) == after(steps));
        EXPECT(calls == steps);
    }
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

// The dot product allocates scratch memory on the stream, which a capture turns into nodes.
static void a_library_call_that_allocates_runs_between_host_callbacks() {
    const int n = 2048;
    const std::vector<float> ones(n, 1);
    float *const x = reinterpret_cast<float*>(cells), *const dot = x + n, result = 0;
    cublasHandle_t blas;
    EXPECT(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS && cublasSetStream(blas, stream) == CUBLAS_STATUS_SUCCESS);
    EXPECT(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE) == CUBLAS_STATUS_SUCCESS);
    cudaMemcpy(x, ones.data(), n * sizeof *x, cudaMemcpyHostToDevice);
    graphlaunch::loop(stream, n, 1, [&](int i) { return cublasSdot(blas, i + 1, x, 1, x, 1, dot); }, 16, [&](int done) {
        EXPECT(cudaMemcpy(&result, dot, sizeof result, cudaMemcpyDeviceToHost) == cudaSuccess && result == done);
    });
    EXPECT(result == n);
}

int main() {
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess && cudaMalloc(&cells, 4096 * sizeof *cells) == cudaSuccess);
    any_count_gives_the_plain_loops_result();
    library_calls_batch_with_the_same_bits();
    a_library_call_that_allocates_runs_between_host_callbacks();
}
