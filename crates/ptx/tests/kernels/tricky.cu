// Kernels that a careless analysis would get wrong. `corpus.rs` explains the `//:` lines.
#include <stdio.h>
#include <stdlib.h>

#define KERNEL extern "C" __global__ void
typedef unsigned long long u64;

// Hides where a number came from, so that the compiler cannot undo a trick.
__device__ __noinline__ u64 hide(u64 x) {
    asm volatile("" : "+l"(x));
    return x;
}

//: loaded unknown: does not come from a buffer
KERNEL loaded(float** table) { *table[threadIdx.x] = 1; }
//: raw unknown: does not come from a buffer
KERNEL raw(u64 address) { *(float*)address = 1; }
//: absolute unknown: does not come from a buffer
KERNEL absolute() { *(volatile float*)0x7f0000001000 = 1; }
__device__ float* remembered;
//: from_variable unknown: does not come from a buffer
KERNEL from_variable() { *remembered = 1; }
//: pointer_or_raw unknown: does not come from a buffer
KERNEL pointer_or_raw(float* a, u64 address, int which) { *(which ? a : (float*)address) = 1; }
//: pointer_or_constant unknown: does not come from a buffer
KERNEL pointer_or_constant(float* a, int which) { *(which ? a : (float*)4096) = 1; }
//: pointer_or_sum unknown: does not come from a buffer
KERNEL pointer_or_sum(float* a, const unsigned* parts, int n) {
    u64 sum = 0;
    for (int i = 0; i < n; i++) sum += parts[i];
    *(parts[0] ? a : (float*)sum) = 1;
}
//: null_plus_raw unknown: does not come from a buffer
KERNEL null_plus_raw(char* a, u64 address, int which) { *(char*)(hide(which ? (u64)a : 0) + address) = 1; }
//: list unknown: does not come from a buffer
struct Link { Link* next; int value; };
KERNEL list(Link* p) { for (; p; p = p->next) p->value++; }
//: cancelled unknown: does not come from a buffer
KERNEL cancelled(char* a, u64 address) { a[hide(address - (u64)a)] = 1; }
//: cancelled_scaled unknown: computes with an address
KERNEL cancelled_scaled(float* a, u64 address) { a[hide((float*)address - a)] = 1; }
//: cancelled_shared unknown: does not come from a buffer
KERNEL cancelled_shared(u64 address) {
    __shared__ char s[4];
    *(char*)(hide((u64)s) + hide(address - (u64)s)) = 1;
}
//: exclusive_or unknown: does not come from a buffer
KERNEL exclusive_or(char* a, u64 key) { *(char*)((u64)a ^ key) = 1; }
//: distance w w
KERNEL distance(float* a, float* b) { a[hide(b - a)] = 1; }
//: distance_by_bytes w w
KERNEL distance_by_bytes(char* a, char* b) {
    const u64 d = hide(b - a);
    u64 again = 0;
    for (int i = 0; i < 64; i += 8) again += hide(d >> i & 255) << i;
    a[again] = 1;
}
//: crossed_halves unknown: computes with an address
KERNEL crossed_halves(char* a, char* b) {
    asm volatile("{ .reg .b32 l, h, x; .reg .b64 p; mov.b64 {l, x}, %0; mov.b64 {x, h}, %1;"
                 "mov.b64 p, {l, h}; st.u8 [p], 1; }" :: "l"(a), "l"(b));
}

struct Mixed { float* p[2]; u64 address; };
//: indexed_raw unknown: does not come from a buffer
KERNEL indexed_raw(Mixed m, int i) { *((float**)&m)[i] = 1; }
//: indexed_raw_in_place unknown: does not come from a buffer
KERNEL indexed_raw_in_place(const __grid_constant__ Mixed m, int i) { *((float* const*)&m)[i] = 1; }
//: indexed_half unknown: part of an address
KERNEL indexed_half(Mixed m, int* out, int i) { *out = ((int*)&m)[i]; }
__device__ __noinline__ void overwrite(unsigned* words, int i, unsigned value) { words[i] = value; }
//: patched_pointer unknown: does not come from a buffer
KERNEL patched_pointer(float* a, int i, unsigned value) {
    float* volatile p = a;
    overwrite((unsigned*)&p, i, value);
    *p = 1;
}
//: local_table w w
KERNEL local_table(float* a, float* b, int i, int j) {
    float* table[8] = {};
    table[i] = a;
    table[j] = b;
    *table[i + j] = 1;
}
//: through_shared unknown: stores an address
KERNEL through_shared(float* a) {
    __shared__ float* volatile p;
    p = a;
    __syncthreads();
    *p = 1;
}
//: local_through_global unknown: does not come from a buffer
KERNEL local_through_global(float* a, float* b, float** volatile* slot) {
    float* p = a;
    *slot = &p;
    **slot = nullptr;
    *p = 1;
}

//: stored unknown: stores an address
KERNEL stored(float* a, float** out) { *out = a + 1; }
//: stored_in_variable unknown: stores an address
KERNEL stored_in_variable(float* a) { remembered = a; }
//: stored_low unknown: stores an address
KERNEL stored_low(float* a, unsigned* out) { *out = (u64)a; }
//: stored_alignment unknown: stores an address
KERNEL stored_alignment(float* a, u64* out) { *out = (u64)a & 15; }
//: stored_distance unknown: stores an address
KERNEL stored_distance(float* a, float* b, float* out) { *out = b - a; }
//: stored_float unknown: computes with an address
KERNEL stored_float(float* a, double* out) { *out = (u64)a; }
//: exchanged unknown: stores an address
KERNEL exchanged(float* a, u64* out) { atomicExch(out, (u64)a); }
//: hashed unknown: computes with an address
KERNEL hashed(float* a, int* out) { out[(u64)a >> 12 & 7] = 1; }
//: ordered unknown: where a buffer lies
KERNEL ordered(float* a, float* b, int* out) { if (a < b) *out = 1; }
//: equals_raw unknown: where a buffer lies
KERNEL equals_raw(float* a, u64 address, int* out) { *out = (u64)a == address; }
//: tests_high_bit unknown: where a buffer lies
KERNEL tests_high_bit(float* a, int* out) { if (hide((u64)a & 0x200000)) *out = 1; }
//: printed unknown: prints an address
KERNEL printed(float* a) { printf("%d %p\n", 1, a); }
//: prints_raw_text unknown: does not come from a buffer
KERNEL prints_raw_text(u64 address) { printf("%s\n", (char*)address); }
//: prints_own_format unknown: not a string literal
KERNEL prints_own_format(const char* format, u64 x) { printf(format, x); }

__device__ __noinline__ int walk(const int* p, int n) { return n < 2 ? __ldg(p) : walk(p + 1, n - 1) * walk(p, n - 2) + 1; }
//: recursive unknown: is recursive
KERNEL recursive(int* a, int n) { *a = walk(a + 1, n); }
__device__ __noinline__ void set_one(float* p) { *p = 1; }
__device__ __noinline__ void set_two(float* p) { p[1] = 2; }
__device__ void (*setters[])(float*) = {set_one, set_two};
//: indirect unknown: function pointer
KERNEL indirect(float* a, int i) { setters[i](a); }
//: allocates unknown: calls `malloc`
KERNEL allocates(int n) { remembered = (float*)malloc(n); }
//: textured unknown: texture
KERNEL textured(cudaTextureObject_t t, float* out) { *out = tex1Dfetch<float>(t, 0); }
//: discards unknown: not known
KERNEL discards(float* a) { asm volatile("discard.global.L2 [%0], 128;" :: "l"(a)); }
//: shadowed r w
KERNEL shadowed(float* a, float* b) {
    asm volatile("{ .reg .b64 p; .reg .f32 v; mov.b64 p, %1; { .reg .b64 p; mov.b64 p, %0; ld.f32 v, [p]; }"
                 "st.f32 [p], v; }" :: "l"(a), "l"(b));
}
//: own_trigger w
KERNEL own_trigger(float* a) {
    asm volatile("griddepcontrol.launch_dependents;");
    *a = 1;
}
__device__ __noinline__ float staged_load(const float* p) {
    __shared__ float stage[32];
    stage[threadIdx.x] = __ldg(p);
    __syncthreads();
    return stage[0];
}
__device__ __noinline__ float twice(const float* p) { return staged_load(p) + staged_load(p + 1); }
//: nested_loads r w
KERNEL nested_loads(const float* in, float* out) { *out = twice(in); set_two(out); }
