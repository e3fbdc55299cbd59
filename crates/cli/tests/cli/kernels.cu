#include <cstdio>

__constant__ float table[4];
__device__ int offset;

struct Scaling {
    float* values;
    double factor;
    bool negate;
};

__global__ void add(const float* x, float* y, float a) { y[threadIdx.x] = x[threadIdx.x] + a; }

__global__ void scale(Scaling s) { s.values[threadIdx.x] *= s.negate ? -s.factor : s.factor; }

__global__ void look_up(float* y) { y[threadIdx.x] = table[threadIdx.x] + offset; }

__global__ void reverse(float* x) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void total(const float* x, float* sum) { atomicAdd(sum, x[blockIdx.x]); }

__global__ void greet() { printf("hello\n"); }

__global__ void spin(volatile float* x) {
    printf("hello\n");
    while (*x == 0) {
    }
}

template <int N> __global__ void put(float* y) { *y = N + offset; }

__global__ void halve(const float* x, float* next, int* done) {
    *next = *x / 2;
    *done = *next < 1;
}

__global__ void count_down(int* left) { --*left; }
