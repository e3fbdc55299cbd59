// One Jacobi sweep for Laplace's equation on n x n cells. The cells on the edge keep their values.

__global__ void jacobi(const float* __restrict__ u, float* __restrict__ next, int n) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;

    const int cell = y * n + x;
    if (x == 0 || y == 0 || x == n - 1 || y == n - 1) {
        next[cell] = u[cell];
    } else {
        next[cell] = 0.25f * (u[cell - 1] + u[cell + 1] + u[cell - n] + u[cell + n]);
    }
}
