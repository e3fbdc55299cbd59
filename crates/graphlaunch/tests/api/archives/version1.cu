__constant__ int table[4] = {1, 2, 3, 4};
__device__ int calls;

struct Scaling {
    int factor;
    int* values;
};

__global__ void look_up(int* x, int pass) {
    x[threadIdx.x] += table[threadIdx.x] + pass;
    if (threadIdx.x == 0) calls++;
}

__global__ void scale(Scaling s) { s.values[blockIdx.x] *= s.factor; }

__global__ void count_down(int* left, int* done) { *done = --*left == 0; }
