__device__ unsigned total[4];
__constant__ unsigned table[4];

// The rounds delay the result, so that a missing edge has time to show on a GPU.
__device__ unsigned stir(unsigned value, unsigned salt) {
    for (unsigned round = 0; round <= salt % 7 * 20; round++) value = (value ^ value >> 15) * 2654435761u + salt;
    return value;
}

__global__ void mix(const unsigned* __restrict__ a, const unsigned* __restrict__ b, unsigned* out, int n, unsigned salt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = stir(a[(i + 1) % n] + 3 * b[n - 1 - i], salt);
}

__global__ void bump(unsigned* x, int n, unsigned salt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = stir(x[i] + table[i % 4], salt);
}

struct Pair {
    char tag;
    const unsigned* from;
    int n;
    unsigned* to;
};

__global__ void in_struct(Pair pair, unsigned salt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pair.n) pair.to[i] += stir(pair.from[i] + pair.tag, salt);
}

__global__ void by_stored_pointer(const unsigned long long* pointers, int which, int n, unsigned salt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned* x = (unsigned*)pointers[which];
    if (i < n) x[i] = stir(x[i], salt);
}

__global__ void absorb(const unsigned* x, unsigned salt) { total[salt % 4] = stir(total[salt % 4] + *x, salt); }

__global__ void emit(unsigned* x, unsigned salt) { *x += stir(total[salt % 4], salt); }

// With 2 choices the flag is mostly zero, so that loops make several passes.
__global__ void decide(const unsigned* x, unsigned* flag, int invert, unsigned salt) {
    unsigned draw = stir(*x, salt) >> 8;
    *flag = invert == 2 ? draw % 4 : (draw % 6 == 0) != invert;
}

// Given the interior, it also reads the ghost cell on each side.
__global__ void with_ghosts(const unsigned* a, unsigned* out, int n, unsigned salt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = stir(a[i - 1] + 3 * a[i + 1], salt);
}

// Changes a cell of the buffer that only the data decides. `x` is `start` cells into it.
// Where `start` varies, its 64 bits leave the reach without any bound.
__global__ void scatter(unsigned* x, long long start, int cells, unsigned salt) {
    unsigned value = stir(*x, salt);
    x[(int)(value % cells) - start] += value;
}

__global__ void keep_address(const unsigned* x, unsigned long long* kept) { *kept = (unsigned long long)x; }

// Changes x[0] if `b` lies on the side of `a` that `distance` says, and otherwise x[1].
__global__ void by_distance(const unsigned* a, const unsigned* b, long long distance, unsigned* x, unsigned salt) {
    x[(unsigned long long)((b - a) ^ distance) >> 63] += salt + 1;
}
