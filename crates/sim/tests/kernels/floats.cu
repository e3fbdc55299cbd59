// f32 and f64 arithmetic, conversions, and the parts of the maths library that are exact on a GPU.
#include "corpus.cuh"

extern "C" __global__ void f32_arithmetic(const unsigned* in, unsigned* out) {
    float a = real(in, 0), b = real(in, 1), c = real(in, 2);
    Results(out) << a + b << a - b << a * b << a / b << a * b + c << fmaf(a, b, c) << 1 / a << sqrtf(fabsf(a)) << -a
                 << fminf(a, b) << fmaxf(a, b) << copysignf(a, b) << __saturatef(a) << floorf(a) << ceilf(a)
                 << truncf(a) << rintf(a) << roundf(a) << (a < b ? c : a);
}

extern "C" __global__ void f64_arithmetic(const unsigned* in, unsigned* out) {
    double a = real64(in, 0), b = real64(in, 2), c = real64(in, 4);
    Results(out) << a + b << a - b << a * b << a / b << a * b + c << fma(a, b, c) << 1 / a << sqrt(fabs(a)) << -a
                 << fmin(a, b) << fmax(a, b) << copysign(a, b) << floor(a) << rint(a) << round(a) << (a < b ? c : a);
}

extern "C" __global__ void f32_rounding(const unsigned* in, unsigned* out) {
    float a = real(in, 0), b = real(in, 1), c = real(in, 2), p = fabsf(a);
    Results(out) << __fadd_rd(a, b) << __fadd_ru(a, b) << __fadd_rz(a, b) << __fmul_rd(a, b) << __fmul_ru(a, b)
                 << __fmul_rz(a, b) << __fdiv_rd(a, b) << __fdiv_ru(a, b) << __fdiv_rz(a, b) << __fsqrt_rd(p)
                 << __fsqrt_ru(p) << __fsqrt_rz(p) << __frcp_rd(a) << __frcp_ru(a) << __frcp_rz(a)
                 << __fmaf_rd(a, b, c) << __fmaf_ru(a, b, c) << __fmaf_rz(a, b, c);
}

extern "C" __global__ void f64_rounding(const unsigned* in, unsigned* out) {
    double a = real64(in, 0), b = real64(in, 2), c = real64(in, 4), p = fabs(a);
    Results(out) << __dadd_rd(a, b) << __dadd_ru(a, b) << __dadd_rz(a, b) << __dmul_rd(a, b) << __dmul_ru(a, b)
                 << __dmul_rz(a, b) << __ddiv_rd(a, b) << __ddiv_ru(a, b) << __ddiv_rz(a, b) << __dsqrt_rd(p)
                 << __dsqrt_ru(p) << __dsqrt_rz(p) << __fma_rd(a, b, c) << __fma_ru(a, b, c) << __fma_rz(a, b, c);
}

extern "C" __global__ void conversions(const unsigned* in, unsigned* out) {
    float x = real(in, 0) * 8388608.0f, small = real(in, 1);
    double y = real64(in, 2);
    unsigned n = word(in, 4);
    u64 m = wide(in, 5);
    Results(out) << __float2int_rz(x) << __float2uint_rz(x) << __float2int_rn(small) << __float2int_rd(small)
                 << __float2uint_ru(small) << __float2ll_rz(x) << __double2int_rn(y) << __double2ull_rz(y * 1e17)
                 << (float)(int)n << (float)n << (float)(i64)m << (double)m << (double)(int)n << (double)small
                 << (float)y << __double2float_rd(y) << __double2float_ru(y) << __double2float_rz(y)
                 << __int2float_rd(n) << __int2float_ru(n) << __int2float_rz(n);
}

// These use no approximate instruction, only polynomials and tables.
extern "C" __global__ void library_f32(const unsigned* in, unsigned* out) {
    float a = real(in, 0), b = real(in, 1);
    Results(out) << sinf(a) << cosf(a) << sinf(a * 1048576.0f) << logf(fabsf(a)) << log2f(fabsf(a))
                 << log1pf(fabsf(a)) << ldexpf(a, 5) << fdimf(a, b) << nextafterf(a, b);
}

extern "C" __global__ void library_f64(const unsigned* in, unsigned* out) {
    double a = real64(in, 0);
    Results(out) << sin(a) << cos(a) << sin(a * 0x1p40) << exp(a) << exp2(a) << expm1(a);
}
