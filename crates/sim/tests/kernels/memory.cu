// Every address space, and atomics.
#include <cuda_fp16.h>

#include "corpus.cuh"

extern "C" __global__ void vector_access(const unsigned* in, unsigned* out) {
    unsigned t = thread();
    uint4 four = __ldg((const uint4*)in + t);
    ulonglong2 two = __ldcs((const ulonglong2*)in + t);
    uchar4 bytes = ((const uchar4*)in)[512 + t];
    short2 shorts = ((const short2*)in)[t];
    Results(out) << (four.x ^ four.w) << four.y + four.z << two.x + two.y << (bytes.x + bytes.y) * (bytes.z ^ bytes.w)
                 << shorts.x * shorts.y;
    ((uint2*)(out + 6 * 512))[t] = make_uint2(four.w, four.x);
}

extern "C" __global__ void shared_memory(const unsigned* in, unsigned* out) {
    __shared__ unsigned tile[8][17];
    __shared__ unsigned char bytes[128];
    extern __shared__ u64 spare[];
    unsigned i = threadIdx.x, a = word(in, 0);
    tile[i / 16][i % 16] = a;
    bytes[i] = a;
    for (unsigned k = i; k < 512; k += 128) spare[k] = wide(in, 0) + k;
    __syncthreads();
    Results(out) << tile[i % 8][i / 8] << bytes[127 - i] << spare[a % 512];
}

extern "C" __global__ void local_memory(const unsigned* in, unsigned* out) {
    unsigned sorted[12];
    for (int i = 0; i < 12; i++) {
        unsigned value = word(in, i);
        int j = i;
        for (; j > 0 && sorted[j - 1] > value; j--) sorted[j] = sorted[j - 1];
        sorted[j] = value;
    }
    Results results(out);
    for (unsigned value : sorted) results << value;
}

struct Entry {
    short key;
    const unsigned* value;
};
__constant__ float weights[4] = {0.5f, -1.25f, 3.0f};
__device__ unsigned primes[5] = {2, 3, 5, 7, 11};
__device__ Entry entries[2] = {{-4, primes + 1}, {9, primes + 4}};
__device__ unsigned scratch[512];

extern "C" __global__ void module_variables(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0);
    scratch[thread()] = a;
    __syncthreads();
    Results(out) << weights[a % 4] << primes[a % 5] << entries[a % 2].key << *entries[a % 2].value
                 << "simulate"[a % 8] << scratch[thread() ^ 127];
}

__device__ __noinline__ unsigned bump(unsigned* anywhere) { return ++*anywhere * 4 + __isShared(anywhere) * 2 + __isLocal(anywhere); }

extern "C" __global__ void generic_pointers(const unsigned* in, unsigned* out) {
    __shared__ unsigned shared[128];
    unsigned a = word(in, 0), own = a + 1;
    out[thread()] = a;
    shared[threadIdx.x] = a + 2;
    unsigned result = bump(a % 3 == 0 ? out + thread() : a % 3 == 1 ? &own : shared + threadIdx.x);
    Results(out + 512) << own << shared[threadIdx.x] << result;
}

// Operation j works on the 8 words at out[j * 512], in ways whose order makes no difference.
extern "C" __global__ void global_atomics(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0), *cell = out + a % 8;
    atomicAdd(cell, a);
    atomicMax(cell + 512, a);
    atomicMin((int*)cell + 2 * 512, (int)a);
    atomicXor(cell + 3 * 512, a);
    atomicOr(cell + 4 * 512, a & word(in, 1) & word(in, 2) & word(in, 3) & word(in, 4) & word(in, 5));
    atomicInc(cell + 5 * 512, 9);
    atomicDec(cell + 6 * 512, 9);
    atomicAdd((float*)cell + 7 * 512, a >> 24);
    atomicAdd((__half2*)cell + 8 * 512, __floats2half2_rn(1, a >> 30));
    unsigned seen = 0;
    for (unsigned old; (old = atomicCAS(cell + 9 * 512, seen, seen + 3)) != seen;) seen = old;
    atomicAdd((u64*)(out + 10 * 512), wide(in, 0));
    atomicAdd((double*)(out + 11 * 512), a);
}

extern "C" __global__ void shared_atomics(const unsigned* in, unsigned* out) {
    __shared__ unsigned counts[16], own[128];
    __shared__ float sums[16];
    unsigned a = word(in, 0), i = threadIdx.x;
    if (i < 16) counts[i] = sums[i] = 0;
    own[i] = a;
    __syncthreads();
    atomicAdd(counts + a % 16, 1);
    atomicAdd(sums + a % 16, a >> 24);
    unsigned old = atomicAnd(own + i, word(in, 1)), swapped = atomicExch(own + i, 7);
    __syncthreads();
    Results(out) << counts[i % 16] << sums[i % 16] << old << swapped << own[i];
}

// Lanes of one warp compete for the lock, so its holder must run while they spin.
extern "C" __global__ void spin_lock(const unsigned* in, unsigned* out) {
    __shared__ unsigned lock, total;
    if (threadIdx.x == 0) lock = total = 0;
    __syncthreads();
    while (atomicCAS(&lock, 0, 1) != 0) {}
    __threadfence_block();
    *(volatile unsigned*)&total += word(in, 0);
    __threadfence_block();
    atomicExch(&lock, 0);
    __syncthreads();
    Results(out) << total;
}
