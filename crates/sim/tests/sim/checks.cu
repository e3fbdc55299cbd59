// Kernels that the tests misuse. A test finds the line that it expects by the comment on it.
#include <assert.h>

__constant__ unsigned limits[4];
__device__ unsigned counter;

extern "C" {

__global__ void shift(const unsigned* from, unsigned* to, int by) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned value = from[i + by];  // load
    to[i] = value + 1;              // store
}

__global__ void waiting_shift(const unsigned* from, unsigned* to) {
    to[threadIdx.x] = from[threadIdx.x] + 1;
}

__global__ void strided(unsigned* to, int stride) { to[threadIdx.x * stride] = 1; }

__global__ void wide_load(const uint4* from, uint4* to) { *to = *from; }

__global__ void shared_overrun(unsigned* to, int by) {
    __shared__ unsigned tile[32], neighbour[32];
    tile[threadIdx.x + by] = 1;  // tile
    neighbour[threadIdx.x] = 2;
    __syncthreads();
    to[threadIdx.x] = tile[31 - threadIdx.x] + neighbour[31 - threadIdx.x];
}

__global__ void dynamic_overrun(int index) {
    extern __shared__ unsigned spare[];
    spare[index] = 1;
}

__global__ void local_overrun(unsigned* to, int index) {
    volatile unsigned own[8];
    for (int i = 0; i < 8; i++) own[i] = i;
    *to = own[index];
}

__global__ void constant_overrun(unsigned* to, int index) { *to = limits[index]; }

__global__ void count() { counter += 1; }

__global__ void split_barrier(unsigned* to, int first) {
    if (threadIdx.x < first) {
        to[threadIdx.x] = 1;
        __syncthreads();  // inner barrier
        to[threadIdx.x] += to[0];
    }
    __syncthreads();  // outer barrier
    to[threadIdx.x] += 2;
}

__global__ void split_shuffle(unsigned* to) {
    if (threadIdx.x < 16) to[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);  // shuffle
    __syncthreads();
    to[threadIdx.x] += 1;
}

__global__ void asserts(int limit) {
    assert(threadIdx.x < limit);  // assert
}

__global__ void traps() { __trap(); }

__device__ __noinline__ unsigned descend(volatile unsigned* to) { return *to ? 0 : descend(to) ^ *to; }
__global__ void bottomless(unsigned* to) { *to = descend(to); }

__global__ void tensor(unsigned* to) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(*to) : "r"(to[1]));  // tensor
}

}
