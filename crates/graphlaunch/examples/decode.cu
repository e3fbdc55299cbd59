// The parts of a small transformer that are not matrix products. `length` counts the token being read.
#define WIDTH 128
#define CHUNK 128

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

// One block for each chunk of the bucket; those past the true length do nothing. The last one also
// appends this token's key and value. Keys are stored by component, values by position.
extern "C" __global__ void attend(const float* qkv, float* keys, float* values, const unsigned* length, unsigned most, float* parts) {
    __shared__ float query[WIDTH], weights[CHUNK];
    const unsigned first = blockIdx.x * CHUNK, t = threadIdx.x, end = *length;
    if (first >= end) return;
    if (end <= first + CHUNK) keys[t * most + end - 1] = qkv[WIDTH + t], values[(end - 1) * WIDTH + t] = qkv[2 * WIDTH + t];
    query[t] = qkv[t];
    __syncthreads();
    float score = 0, sum = 0;
#pragma unroll 64
    for (int component = 0; component < WIDTH; component++) score += query[component] * keys[component * most + first + t];
    weights[t] = first + t < end ? expf(tanhf(score / WIDTH) * 8) : 0;
    const float total = block_reduce(weights[t], false);
#pragma unroll 64
    for (int position = 0; position < CHUNK; position++) sum += weights[position] * values[(first + position) * WIDTH + t];
    parts[blockIdx.x * (WIDTH + 1) + t] = sum;
    if (t == 0) parts[blockIdx.x * (WIDTH + 1) + WIDTH] = total;
}

extern "C" __global__ void combine(const float* parts, const unsigned* length, float* out) {
    float sum = 0, total = 0;
#pragma unroll 8
    for (unsigned part = 0; part * CHUNK < *length; part++) sum += parts[part * (WIDTH + 1) + threadIdx.x], total += parts[part * (WIDTH + 1) + WIDTH];
    out[threadIdx.x] = sum / total;
}

// The vocabulary has one word for each thread.
extern "C" __global__ void choose(const float* logits, const unsigned* length, int* tokens) {
    const float own = logits[threadIdx.x], best = block_reduce(own, true);
    const float word = block_reduce(own == best ? threadIdx.x : 0, true);
    if (threadIdx.x == 0) tokens[*length] = word;
}
