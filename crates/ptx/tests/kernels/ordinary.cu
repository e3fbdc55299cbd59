// Kernels whose effects must be known exactly. `corpus.rs` explains the `//:` lines.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>
#include <assert.h>
#include <stdio.h>

#define KERNEL extern "C" __global__ void
#define I (blockIdx.x * blockDim.x + threadIdx.x)

//: saxpy r rw -
KERNEL saxpy(const float* __restrict__ x, float* __restrict__ y, float* unused, float a, int n) {
    if (I < n) y[I] += a * x[I];
}
//: gather r r w
KERNEL gather(const float* a, const long long* index, float* out) { out[I] = a[index[I]]; }
//: scatter_bytes r w
KERNEL scatter_bytes(const size_t* index, char* out) { out[index[I]] = 1; }
//: grid_stride r w
KERNEL grid_stride(const float4* in, float4* out, size_t n) {
    for (size_t i = I; i < n; i += gridDim.x * blockDim.x) out[i] = in[i];
}
//: pitched r w
KERNEL pitched(const char* in, char* out, size_t pitch) {
    ((float*)(out + blockIdx.y * pitch))[I] = ((const float*)(in + blockIdx.y * pitch))[I];
}
//: search r w
KERNEL search(const int* a, int n, long long* found) {
    const int* p = a;
    while (p < a + n && *p) p++;
    *found = p - a;
}
//: sines r w
KERNEL sines(const float* in, float* out) { out[I] = sinf(in[I]) + tanf(in[I + 1]) + lgammaf(in[I + 2]); }
//: powers r w
KERNEL powers(const double* in, double* out) {
    double s, c;
    sincos(in[I], &s, &c);
    out[I] = pow(s, c) + pow(in[1], in[2]) + tgamma(s) + erfcinv(c) + fmod(s, c) + jn(3, s);
}
//: halves r r w
KERNEL halves(const __half2* a, const __nv_bfloat16* b, __half* out) {
    const __half2 x = __hfma2(__ldg(a + I), h2exp(a[I + 1]), __shfl_xor_sync(~0u, a[0], 1));
    out[I] = __hadd(hsin(__low2half(x)), __float2half(__bfloat162float(b[I] * b[0])));
}
//: atomics r rw rw rw
KERNEL atomics(const int* in, int* bins, double* sum, __half* half_sum) {
    atomicAdd(bins + in[I], 1);
    atomicAdd(sum, 1.0);
    atomicAdd(half_sum, __float2half(1));
}
//: reduction r w
KERNEL reduction(const float* in, float* out) {
    __shared__ float fixed[32];
    extern __shared__ float dynamic[];
    dynamic[threadIdx.x] = in[I];
    const int positive = __syncthreads_count(in[I] > 0);
    float v = dynamic[threadIdx.x ^ 1];
    for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
    atomicAdd(fixed + threadIdx.x / 32, v);
    __threadfence();
    out[I] = fixed[0] + positive + __popc(__ballot_sync(~0u, v > 0)) + __match_any_sync(~0u, positive);
}
//: generic_shared w
KERNEL generic_shared(float* a, int which) {
    __shared__ float s[32];
    (which ? s : a)[threadIdx.x] = 1;
}
//: local_array r w
KERNEL local_array(const int* in, int* out) {
    int counts[40] = {};
    for (int i = 0; i < in[0]; i++) counts[in[i]]++;
    out[I] = counts[in[1]];
}
//: either r r w
KERNEL either(const float* a, const float* b, float* out, int which) { out[I] = (which ? a : b)[I]; }
//: ping_pong rw rw
KERNEL ping_pong(float* a, float* b, int steps) {
#pragma unroll 1
    for (int i = 0; i < steps; i++) {
        b[I] = a[I] + 1;
        float* t = a; a = b; b = t;
    }
}
__device__ __noinline__ void set_if_present(float* p, int i) { if (p) p[i] = 1; }
//: optional w
KERNEL optional(float* a, int wanted) { set_if_present(wanted ? a : nullptr, I); }
//: rounded_up w
KERNEL rounded_up(float* a, long n) {
    for (float* p = (float*)(((size_t)a + 15) & ~15ull); p < a + n; p++) *p = 0;
}
//: alignment_test r w
KERNEL alignment_test(const float* in, float* out) {
    if ((((size_t)in | (size_t)out) & 15) == 0) ((float4*)out)[I] = ((const float4*)in)[I];
    else out[I] = in[I];
}
//: same_buffer r w
KERNEL same_buffer(const float* in, float* out) { if (in != out) out[I] = in[I]; }
//: repacked w
KERNEL repacked(float* a) {
    unsigned low, high;
    asm volatile("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "l"(a));
    float* p;
    asm volatile("mov.b64 %0, {%1, %2};" : "=l"(p) : "r"(low), "r"(high));
    *p = 1;
}

__device__ __noinline__ void copy_one(float* to, const float* from) { *to = __ldg(from); }
//: two_calls r w r w
KERNEL two_calls(float* a, float* b, float* c, float* d) { copy_one(b, a); copy_one(d, c); }
struct Span { float* data; int size; };
__device__ __noinline__ Span tail(Span s) { return {s.data + 1, s.size - 1}; }
//: returned r w
KERNEL returned(Span in, Span out) {
    const Span from = tail(in), to = tail(tail(out));
    to.data[to.size] = from.data[from.size];
}
__device__ __noinline__ void choose(float** out, float* a, float* b, int which) { *out = which ? a : b; }
//: out_parameter w w -
KERNEL out_parameter(float* a, float* b, float* c, int which) {
    float* p;
    choose(&p, a, b, which);
    *p = 1;
}
struct alignas(16) Pair { const float* in; float* out; };
//: vector_parameter r w
KERNEL vector_parameter(Pair p) { p.out[I] = p.in[I]; }
struct Table { float* rows[3]; };
//: indexed w w w r
KERNEL indexed(Table t, const float* in, int i) { t.rows[i][I] = in[I]; }
//: indexed_in_place w w w
KERNEL indexed_in_place(const __grid_constant__ Table t, int i) { t.rows[i][I] = 1; }
//: indexed_in_loop w w w
KERNEL indexed_in_loop(Table t, int count) {
    for (int i = 0; i < count; i++) t.rows[i][I] = 1;
}

__device__ int counter;
__device__ float history[64];
__constant__ float weights[8];
//: variables w counter=rw history=w weights=r
KERNEL variables(float* out) { history[atomicAdd(&counter, 1)] = out[I] = weights[I]; }
//: publishes_variable w
KERNEL publishes_variable(int** out) { *out = &counter; }
//: printing r prints
KERNEL printing(const float* a, long long n) { printf("%s: %5d %% %.*f %lld\n", n ? "a" : "b", I, 3, a[I], n); }
//: greeting prints
KERNEL greeting() { printf("hello\n"); }
//: prints_text r prints
KERNEL prints_text(const char* text) { printf("%d %s\n", I, text); }
//: asserting r
KERNEL asserting(const int* a) { assert(a[I] > 0); }

//: staged r w
KERNEL staged(const float* in, float* out) {
    __shared__ float s[64];
    __pipeline_memcpy_async(s + threadIdx.x, in + I, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[I] = s[0];
}
//: tensor_cores r r w
KERNEL tensor_cores(const __half* a, const __half* b, float* c, int stride) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, __half, row_major> x;
    fragment<matrix_b, 16, 16, 16, __half, col_major> y;
    fragment<accumulator, 16, 16, 16, float> z;
    fill_fragment(z, 0);
    load_matrix_sync(x, a, stride);
    load_matrix_sync(y, b, stride);
    mma_sync(z, x, y, z);
    store_matrix_sync(c, z, stride, mem_row_major);
}
