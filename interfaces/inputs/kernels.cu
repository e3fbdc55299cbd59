__global__ void total(const float* x, float* sum) { atomicAdd(sum, x[blockIdx.x]); }
