// Programs on the CUDA runtime, which needs a real GPU. Each must print the same with the stand-in as without it.
//
//     runtime NAME

#include <cublas_v2.h>
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/transform.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <thread>

#define OK(call) \
    if ((call) != 0) fprintf(stderr, "line %d: %s\n", __LINE__, #call), exit(1)

static const int N = 256;

__global__ void mix(const float* __restrict__ from, float* to, float amount) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = 0.3f * to[i] + 0.35f * (from[i] + from[(i + 1) % N]) + amount;
}

__global__ void early(const float* from, float* to) {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = 0.5f * from[(i + 77) % N] + i;
}

__global__ void spin(long cycles) {
    for (const long start = clock64(); clock64() - start < cycles;) {}
}

#ifdef REACHES_HOST
__managed__ int managed;
__global__ void count() { managed++; }
__global__ void say(int i) { printf("kernel %d\n", i); }
#endif

struct Solver {
    float* u[2];

    Solver() {
        for (float*& buffer : u) {
            OK(cudaMalloc(&buffer, N * sizeof(float)));
            OK(cudaMemset(buffer, 0, N * sizeof(float)));
        }
    }

    void step(int i) { mix<<<2, N / 2>>>(u[i % 2], u[1 - i % 2], i % 1000); }

    void run(int steps) {
        for (int i = 0; i < steps; i++) step(i);
    }

    uint64_t hash() const {
        uint32_t cells[N];
        uint64_t all = 0;
        OK(cudaGetLastError());
        OK(cudaMemcpy(cells, u[1], sizeof cells, cudaMemcpyDeviceToHost));
        for (uint32_t cell : cells) all = all * 1000003 + cell;
        return all;
    }

    void print() const { printf("%lx\n", hash()); }
};

static const std::map<std::string, std::function<void()>> CASES = {
    {"loop", [] {
        Solver solver;
        solver.run(100001), solver.print();
        OK(cudaDeviceReset());
        solver = Solver();
        solver.run(1001), solver.print();
    }},
    {"threads", [] {
        uint64_t hashes[2];
        const auto work = [&](int which) {
            Solver solver;
            solver.run(5001 + which), hashes[which] = solver.hash();
        };
        std::thread other(work, 1);
        work(0), other.join();
        printf("%lx %lx\n", hashes[0], hashes[1]);
    }},
    {"copies", [] {
        Solver solver;
        for (int i = 0; i < 2001; i++) {
            solver.step(i);
            OK(cudaMemcpy(solver.u[0] + i % 5, solver.u[1], 64, cudaMemcpyDeviceToDevice));
            OK(cudaMemsetAsync(solver.u[0] + 100, i % 7, 3));
        }
        solver.print();
    }},
    {"attributes", [] {
        Solver solver;
        cudaLaunchAttribute attributes[2] = {};
        attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[0].val.programmaticStreamSerializationAllowed = 1;
        attributes[1].id = cudaLaunchAttributeClusterDimension;
        attributes[1].val.clusterDim = {2, 1, 1};
        int has_clusters;
        OK(cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, 0));
        cudaLaunchConfig_t config = {2, N / 2, 0, nullptr, attributes, has_clusters ? 2u : 0u};
        for (int i = 0; i < 2001; i++) OK(cudaLaunchKernelEx(&config, early, solver.u[i % 2], solver.u[1 - i % 2]));
        config.gridDim = 1;
        printf("%d\n", cudaLaunchKernelEx(&config, early, solver.u[0], solver.u[1]));
        cudaGetLastError(), solver.print();
    }},
    // The events must enclose the last launch, which is the long one. On a shared GPU all kernels seem long, and the
    // first 64 after each wait then go out plainly, so there are many more.
    {"events", [] {
        cudaEvent_t events[2];
        for (cudaEvent_t& event : events) OK(cudaEventCreate(&event));
        for (int round = 0; round < 20; round++) {
            OK(cudaEventRecord(events[0]));
            for (int i = 1; i <= 250; i++) spin<<<1, 1>>>(i < 250 ? 1000 : 10000000);
            OK(cudaEventRecord(events[1]));
            OK(cudaEventSynchronize(events[1]));
            float milliseconds;
            OK(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
            printf("%d\n", milliseconds > 10000000 / 3e6);
        }
    }},
    {"libraries", [] {
        Solver solver;
        cublasHandle_t blas;
        OK(cublasCreate(&blas));
        const float scale = 1e-4f, zero = 0;
        thrust::device_vector<float> matrix(N * N);
        thrust::sequence(matrix.begin(), matrix.end(), 0.0f, 1e-3f);
        for (int i = 0; i < 1001; i++) {
            solver.step(0);
            OK(cublasSgemv(blas, CUBLAS_OP_N, N, N, &scale, matrix.data().get(), N, solver.u[1], 1, &zero, solver.u[0], 1));
            thrust::transform(thrust::cuda::par_nosync, solver.u[0], solver.u[0] + N, matrix.begin(), solver.u[0],
                              cuda::std::plus<float>());
        }
        solver.print();
    }},
    {"waits", [] {
        Solver solver;
        for (int i = 0; i < 1001; i++) solver.step(i), cudaDeviceSynchronize();
        solver.print();
    }},
#ifdef REACHES_HOST
    {"managed", [] {
        for (int i = 0; i < 100; i++) count<<<1, 1>>>(), cudaDeviceSynchronize(), printf("%d\n", managed);
    }},
    {"printf", [] {
        for (int i = 0; i < 2500; i++) {
            say<<<1, 1>>>(i);
            if (i % 250 == 0) cudaDeviceSynchronize(), printf("host %d\n", i);
        }
        cudaDeviceReset();
    }},
#endif
};

int main(int count, char** words) {
    OK(count != 2 || !CASES.count(words[1]));
    CASES.at(words[1])();
}
