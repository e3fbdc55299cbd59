// One step of heat spreading over an n x n plate with insulated edges.
__global__ void heat(const float* temp, float* next, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    auto at = [&](int x, int y) { return temp[min(max(y, 0), n - 1) * n + min(max(x, 0), n - 1)]; };
    next[y * n + x] = 0.2f * (at(x, y) + at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1));
}
