__device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void count(int* counter) { *counter += 1; }

__global__ void add(float* x, int n, float amount) {
    if (thread() < n) x[thread()] += amount;
}

__global__ void triple_plus(const int* __restrict__ from, int* __restrict__ to, int n, int amount) {
    if (thread() < n) to[thread()] = (from[thread()] * 3 + amount) % 10007;
}

// Takes about a millisecond on a GPU for each 100,000 rounds, then counts.
__global__ void slow_count(volatile int* counter, int rounds) {
    int before = *counter;
    unsigned noise = before;
    for (int round = 0; round < rounds; round++) noise = noise * noise + 12345u;
    *counter = before + 1 + (noise == 77u && rounds < 0);
    counter[1] = noise;
}
