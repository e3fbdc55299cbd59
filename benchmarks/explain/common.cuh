// What the programs here share. Each shows one cause, or with the argument `fixed`, its repair.
#pragma once

#include <array>
#include <cstring>

#include "../handwritten/device.cuh"

constexpr size_t MIB = 1 << 20;

inline bool is_fixed(int argc, char** argv) { return argc > 1 && strcmp(argv[1], "fixed") == 0; }

__device__ inline void pass_time(int microseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    while (now - start < 1000ull * microseconds);
}

// Each block lasts this long, on any GPU.
__global__ void work(int microseconds) { pass_time(microseconds); }

inline std::array<cudaStream_t, 4> four_streams(unsigned flags = cudaStreamNonBlocking) {
    std::array<cudaStream_t, 4> streams;
    for (cudaStream_t& stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, flags));
    return streams;
}

inline char* on_device(size_t bytes) {
    char* memory;
    CHECK(cudaMalloc(&memory, bytes));
    return memory;
}

inline char* pinned(size_t bytes) {
    char* memory;
    CHECK(cudaMallocHost(&memory, bytes));
    return memory;
}

template <class Queue> cudaGraphExec_t capture(cudaStream_t stream, Queue queue) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return executable;
}

inline cudaGraphExec_t line_of(int kernels, int microseconds, cudaStream_t stream) {
    return capture(stream, [=] {
        for (int i = 0; i < kernels; i++) work<<<1, 32, 0, stream>>>(microseconds);
    });
}

inline int finish() {
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    return 0;
}
