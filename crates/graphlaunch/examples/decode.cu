// The parts of a small transformer that are not matrix products. `length` counts the token being read.
#define WIDTH 128
#define CHUNK 128
// Attention splits each sum among this many rows of threads, so that few loads wait for each other.
#define ROWS 8
#define SHARE (WIDTH / ROWS)

__device__ float block_reduce(float value, bool greatest) {
    __shared__ float warps[4];
    for (int distance = 16; distance > 0; distance /= 2) {
        float other = __shfl_xor_sync(~0u, value, distance);
        value = greatest ? fmaxf(value, other) : value + other;
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    return greatest ? fmaxf(fmaxf(warps[0], warps[1]), fmaxf(warps[2], warps[3])) : warps[0] + warps[1] + warps[2] + warps[3];
}

extern "C" __global__ void embed(const float* table, const int* tokens, const unsigned* length, float* x) {
    x[threadIdx.x] = table[tokens[*length - 1] * WIDTH + threadIdx.x] + 0.1f * sinf(*length * (threadIdx.x + 1) * 0.01f);
}

extern "C" __global__ void normalize(const float* x, float* out) {
    float value = x[threadIdx.x];
    out[threadIdx.x] = value * rsqrtf(block_reduce(value * value, false) / WIDTH + 1e-6f);
}

extern "C" __global__ void rectify(float* x) { x[threadIdx.x] = fmaxf(x[threadIdx.x], 0); }

// Sums each column of a block of WIDTH x ROWS threads. Every thread gets its column's sum.
__device__ float column_sum(float value, float (&cells)[ROWS][WIDTH]) {
    cells[threadIdx.y][threadIdx.x] = value;
    __syncthreads();
    float sum = 0;
    for (int row = 0; row < ROWS; row++) sum += cells[row][threadIdx.x];
    return sum;
}

// One block for each chunk of the bucket; those past the true length do nothing. The last one also
// appends this token's key and value. Keys are stored by component, values by position.
extern "C" __global__ void __launch_bounds__(WIDTH * ROWS)
attend(const float* qkv, float* keys, float* values, const unsigned* length, unsigned most, float* parts) {
    __shared__ float scores[ROWS][WIDTH], sums[ROWS][WIDTH], weights[CHUNK];
    const unsigned first = blockIdx.x * CHUNK, t = threadIdx.x, own = threadIdx.y * SHARE, end = *length;
    if (first >= end) return;
    if (end <= first + CHUNK) {
        if (own == 0) keys[t * most + end - 1] = qkv[WIDTH + t], values[(end - 1) * WIDTH + t] = qkv[2 * WIDTH + t];
        __syncthreads();
    }
    float score = 0, sum = 0, value[SHARE];
    for (int i = 0; i < SHARE; i++) {
        score += qkv[own + i] * keys[(own + i) * most + first + t];
        value[i] = values[(first + own + i) * WIDTH + t];
    }
    score = column_sum(score, scores);
    if (own == 0) weights[t] = first + t < end ? expf(tanhf(score / WIDTH) * 8) : 0;
    __syncthreads();
    for (int i = 0; i < SHARE; i++) sum += weights[own + i] * value[i];
    sum = column_sum(sum, sums);
    if (own == 0) parts[blockIdx.x * (WIDTH + 1) + t] = sum;
    if (own == SHARE && t < 32) {
        float total = weights[t] + weights[t + 32] + weights[t + 64] + weights[t + 96];
        for (int distance = 16; distance > 0; distance /= 2) total += __shfl_xor_sync(~0u, total, distance);
        if (t == 0) parts[blockIdx.x * (WIDTH + 1) + WIDTH] = total;
    }
}

extern "C" __global__ void __launch_bounds__(WIDTH * ROWS) combine(const float* parts, const unsigned* length, float* out) {
    __shared__ float sums[ROWS][WIDTH], totals[ROWS][WIDTH];
    const unsigned end = *length;
    float sum = 0, total = 0;
    for (unsigned part = threadIdx.y; part * CHUNK < end; part += ROWS) {
        sum += parts[part * (WIDTH + 1) + threadIdx.x], total += parts[part * (WIDTH + 1) + WIDTH];
    }
    sum = column_sum(sum, sums), total = column_sum(total, totals);
    if (threadIdx.y == 0) out[threadIdx.x] = sum / total;
}

// The vocabulary has one word for each thread.
extern "C" __global__ void choose(const float* logits, const unsigned* length, int* tokens) {
    const float own = logits[threadIdx.x], best = block_reduce(own, true);
    const float word = block_reduce(own == best ? threadIdx.x : 0, true);
    if (threadIdx.x == 0) tokens[*length] = word;
}
