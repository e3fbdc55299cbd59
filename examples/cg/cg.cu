// Conjugate gradients for Poisson's equation on an n x n grid with zero boundary values.
//
// Each dot product is left as one part a block, and whoever needs it adds the parts in a fixed order,
// so a pass is three kernels and gives the same bits every time.

constexpr int BLOCK = 256;

// The sum of one value from each thread of the block.
__device__ double block_sum(double value) {
    __shared__ double warps[BLOCK / 32];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    double sum = 0;
    for (int warp = 0; warp < BLOCK / 32; warp++) sum += warps[warp];
    return sum;
}

// The sum of one part from each block of the last kernel.
__device__ double total(const double* parts) {
    double value = 0;
    for (int part = threadIdx.x % 32; part < gridDim.x; part += 32) value += parts[part];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

__global__ void start(const double* b, double* x, double* r, double* p, double* rr_parts, int cells) {
    const int i = blockIdx.x * BLOCK + threadIdx.x;
    const double value = i < cells ? b[i] : 0;
    if (i < cells) x[i] = 0, r[i] = p[i] = value;
    const double part = block_sum(value * value);
    if (threadIdx.x == 0) rr_parts[blockIdx.x] = part;
}

// q = A p, and p.q. It also keeps r.r, whose parts `descend` overwrites.
__global__ void apply(const double* p, double* q, double* pq_parts, const double* rr_parts, double* rr, int n) {
    const int i = blockIdx.x * BLOCK + threadIdx.x, row = i / n, column = i % n;
    double here = 0, result = 0;
    if (row < n) {
        here = p[i];
        result = 4 * here - (column > 0 ? p[i - 1] : 0) - (column < n - 1 ? p[i + 1] : 0)
                          - (row > 0 ? p[i - n] : 0) - (row < n - 1 ? p[i + n] : 0);
    }
    const double old = total(rr_parts), part = block_sum(here * result);
    if (row < n) q[i] = result;
    if (threadIdx.x == 0) pq_parts[blockIdx.x] = part;
    if (i == 0) *rr = old;
}

// x += alpha p, r -= alpha q, and the new r.r.
__global__ void descend(const double* p, const double* q, const double* pq_parts, const double* rr,
                        double* x, double* r, double* rr_parts, int cells) {
    const int i = blockIdx.x * BLOCK + threadIdx.x, at = min(i, cells - 1);
    const double direction = p[at], applied = q[at], solution = x[at], old = r[at];
    const double alpha = *rr / total(pq_parts), residual = i < cells ? old - alpha * applied : 0;
    if (i < cells) x[i] = solution + alpha * direction, r[i] = residual;
    const double part = block_sum(residual * residual);
    if (threadIdx.x == 0) rr_parts[blockIdx.x] = part;
}

// p = r + beta p. The test is written so that a NaN also ends the loop.
__global__ void turn(const double* r, const double* rr_parts, const double* rr, double* p, int* done,
                     int cells, double tolerance) {
    const int i = blockIdx.x * BLOCK + threadIdx.x, at = min(i, cells - 1);
    const double residual = r[at], direction = p[at], now = total(rr_parts);
    if (i < cells) p[i] = residual + now / *rr * direction;
    if (i == 0) *done = !(now >= tolerance * tolerance);
}
