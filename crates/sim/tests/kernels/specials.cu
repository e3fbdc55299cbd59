// Zeros, subnormal numbers, infinities and NaNs. Each block takes half of the 256 pairs of these.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "corpus.cuh"

__constant__ unsigned edges_f32[16] = {0,          0x80000000, 1,          0x807FFFFF, 0x00800000, 0x3F800000,
                                       0xBF800000, 0x3F000000, 0x7F7FFFFF, 0xFF7FFFFF, 0x7F800000, 0xFF800000,
                                       0x4F000000, 0x00C00001, 0x7FC00000, 0xFFC12345};

// The upper words; the lower one is 1 for the subnormal numbers and else 0.
__constant__ unsigned edges_f64[16] = {0,          0x80000000, 0,          0x800FFFFF, 0x00100000, 0x3FF00000,
                                       0xBFF00000, 0x3FE00000, 0x7FEFFFFF, 0xFFEFFFFF, 0x7FF00000, 0xFFF00000,
                                       0x41E00000, 0x36A00000, 0x7FF80000, 0xFFF81234};

__constant__ unsigned short edges_f16[16] = {0,      0x8000, 1,      0x83FF, 0x0400, 0x3C00, 0xBC00, 0x3800,
                                             0x7BFF, 0xFBFF, 0x7C00, 0xFC00, 0x7F80, 0x0080, 0x7E00, 0xFFC1};

__device__ unsigned first() { return thread() & 15; }
__device__ unsigned second() { return thread() >> 4 & 15; }
__device__ double edge_f64(unsigned i) { return __hiloint2double(edges_f64[i], i == 2 || i == 3); }

extern "C" __global__ void specials_f32(const unsigned* in, unsigned* out) {
    float a = __uint_as_float(edges_f32[first()]), b = __uint_as_float(edges_f32[second()]);
    Results(out) << a + b << a - b << a * b << a / b << fmaf(a, b, a) << sqrtf(a) << 1 / a << fminf(a, b)
                 << fmaxf(a, b) << rintf(a) << __saturatef(a) << (a < b) << (a != b) << !(a >= b) << (int)isnan(a)
                 << (int)isinf(a) << __float2int_rz(a) << __float2uint_rz(a) << __fadd_rd(a, b) << __fmul_rz(a, b)
                 << __float2ll_rz(a);
}

extern "C" __global__ void specials_flushed(const unsigned* in, unsigned* out) {
    unsigned a = edges_f32[first()], b = edges_f32[second()];
    Results(out) << PTX2("add.rn.ftz.f32", a, b) << PTX2("mul.rn.ftz.f32", a, b) << PTX3("fma.rn.ftz.f32", a, b, a)
                 << PTX2("div.rn.ftz.f32", a, b) << PTX1("sqrt.rn.ftz.f32", a) << PTX2("set.eq.ftz.u32.f32", a, b)
                 << PTX1("cvt.rpi.ftz.s32.f32", a) << PTX2("add.rn.sat.f32", a, b) << PTX2("min.ftz.f32", a, b)
                 << PTX2("max.NaN.f32", a, b);
}

// Which of two NaNs survives an f64 operation is up to the assembler, so only `a` may be one.
extern "C" __global__ void specials_f64(const unsigned* in, unsigned* out) {
    double a = edge_f64(first()), b = edge_f64(second() % 14);
    Results(out) << a + b << a - b << a * b << a / b << fma(a, b, b) << sqrt(a) << fmin(a, b) << fmax(a, b)
                 << (a < b) << (a != b) << __double2int_rz(a) << __double2ll_rz(a) << (float)a << rint(a)
                 << (double)__uint_as_float(edges_f32[first()]);
}

extern "C" __global__ void specials_16_bit(const unsigned* in, unsigned* out) {
    unsigned a = edges_f16[first()] * 0x10001u, b = edges_f16[second()] * 0x10001u, x = edges_f32[first()];
    Results(out) << PTX2("add.rn.f16x2", a, b) << PTX2("mul.rn.f16x2", a, b) << PTX2("add.rn.bf16x2", a, b)
                 << PTX2("mul.rn.bf16x2", a, b) << PTX2("cvt.rn.f16x2.f32", x, x) << PTX2("cvt.rn.bf16x2.f32", x, x)
                 << __half2float(__ushort_as_half(a)) << PTX2("min.f16x2", a, b) << PTX2("max.bf16x2", a, b)
                 << PTX3("fma.rn.relu.f16x2", a, b, a) << PTX2("add.rn.ftz.sat.f16x2", a, b);
}
