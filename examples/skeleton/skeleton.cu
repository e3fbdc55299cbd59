// The least work that a kernel can usefully do, so that a step costs little but its launch.

__global__ void grow(double* values, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] *= 1.00005;
}
