// The formats narrower than f32.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "corpus.cuh"

__device__ Results& operator<<(Results& results, __half x) { return results << (unsigned)__half_as_ushort(x); }
__device__ Results& operator<<(Results& results, __half2 x) { return results << *(unsigned*)&x; }
__device__ Results& operator<<(Results& results, __nv_bfloat16 x) { return results << (unsigned)__bfloat16_as_ushort(x); }
__device__ Results& operator<<(Results& results, __nv_bfloat162 x) { return results << *(unsigned*)&x; }

// The forms ending in _rn are used, since the assembler may fuse the others.
extern "C" __global__ void f16_arithmetic(const unsigned* in, unsigned* out) {
    __half a = real(in, 0), b = real(in, 1), c = real(in, 2);
    __half2 p = __halves2half2(a, b), q = __floats2half2_rn(real(in, 2), real(in, 0));
    Results results(out);
    results << a << __hadd_rn(a, b) << __hsub_rn(a, b) << __hmul_rn(a, b) << __hfma(a, b, c) << __hneg(a) << __habs(a)
            << __hmax(a, b) << (int)__hlt(a, b) << __half2float(a) << __half2int_rn(a) << htrunc(a) << __hadd2_rn(p, q)
            << __hmul2_rn(p, q) << __hfma2(p, q, p) << __hgt2(p, q) << __hlt2_mask(p, q) << __lowhigh2highlow(p);
}

extern "C" __global__ void bf16_arithmetic(const unsigned* in, unsigned* out) {
    __nv_bfloat16 a = real(in, 0), b = real(in, 1), c = real(in, 2);
    __nv_bfloat162 p = __halves2bfloat162(a, b), q = __floats2bfloat162_rn(real(in, 2), real(in, 0));
    Results results(out);
    results << a << __hadd_rn(a, b) << __hsub_rn(a, b) << __hmul_rn(a, b) << __hfma(a, b, c) << __hneg(a) << __habs(a)
            << __hmax(a, b) << (int)__hlt(a, b) << __bfloat162float(a) << __bfloat162int_rn(a) << htrunc(a)
            << __hadd2_rn(p, q) << __hmul2_rn(p, q) << __hfma2(p, q, p) << __hgt2(p, q) << __hlt2_mask(p, q)
            << __lowhigh2highlow(p);
}

extern "C" __global__ void narrow_conversions(const unsigned* in, unsigned* out) {
    float x = real(in, 0);
    __nv_fp8_e4m3 e4(x);
    __nv_fp8_e5m2 e5(x);
    Results results(out);
    results << (float)e4 << (float)e5 << PTX1("cvt.rna.tf32.f32", __float_as_uint(x)) << __float2bfloat16_rz(x)
            << __half2float(__float2half_rz(x)) << __half2float(__double2half(x)) << __short2half_rn(word(in, 1))
            << __float2half_rn(x * 0x1p-16f) << __float2half_rn(x * 256);
}
