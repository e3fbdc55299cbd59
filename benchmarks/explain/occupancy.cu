// Launches kernels of many shapes, and prints what the driver says of the occupancy of each:
// registers, threads, shared bytes and blocks a multiprocessor.
#include "common.cuh"

// Keeps `VALUES` numbers alive at once, and so needs about as many registers.
template <int VALUES> __global__ void hungry(float* data) {
    if (!data) return;
    float values[VALUES];
#pragma unroll
    for (int i = 0; i < VALUES; i++) values[i] = data[i];
    for (int round = 0; round < data[VALUES]; round++) {
#pragma unroll
        for (int i = 0; i < VALUES; i++) values[i] += values[(i + 1) % VALUES] * values[i];
    }
#pragma unroll
    for (int i = 0; i < VALUES; i++) data[i] = values[i];
}

int main() {
    int most_shared;
    CHECK(cudaDeviceGetAttribute(&most_shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    for (auto kernel : {hungry<2>, hungry<30>, hungry<44>, hungry<60>, hungry<90>, hungry<150>, hungry<230>}) {
        cudaFuncAttributes attributes;
        CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared));
        CHECK(cudaFuncGetAttributes(&attributes, kernel));
        for (int threads : {1, 32, 33, 96, 128, 160, 256, 384, 640, 1000, 1024}) {
            for (int shared : {0, 1, 6273, 10000, 32768, 49152, most_shared / 2, most_shared}) {
                int blocks;
                CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared));
                if (blocks == 0) continue;
                printf("%d %d %d %d\n", attributes.numRegs, threads, shared, blocks);
                kernel<<<1, threads, shared>>>(nullptr);
            }
        }
    }
    return finish();
}
