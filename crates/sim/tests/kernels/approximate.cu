// Approximate instructions, and library functions that are built on them.
// A result passes if it is within ABS + REL * |expected|; one unit in the last place is 1.2e-7.
#include <cuda_fp16.h>

#include "corpus.cuh"

// Up to 2 units in the last place, and for lg2 an absolute 2^-22.
// tolerance: 3e-7 4e-7
extern "C" __global__ void approx_instructions(const unsigned* in, unsigned* out) {
    float a = real(in, 0), b = real(in, 1);
    unsigned x = __float_as_uint(a), p = __float_as_uint(fabsf(a));
    Results(out) << PTX1("rcp.approx.f32", x) << PTX1("sqrt.approx.f32", p) << PTX1("rsqrt.approx.f32", p)
                 << PTX1("ex2.approx.f32", __float_as_uint(a / 64)) << PTX1("lg2.approx.f32", p) << __fdividef(a, b)
                 << PTX2("div.full.f32", x, __float_as_uint(b));
}

// 2^-20.5 absolute, from -2 pi to 2 pi.
// tolerance: 8e-7 0
extern "C" __global__ void approx_trigonometry(const unsigned* in, unsigned* out) {
    float angle = (int)word(in, 0) * 0x1p-30f;
    Results(out) << __sinf(angle) << __cosf(angle);
}

// 2^-11 relative for tanh, and one unit in the last place of an f16 for the rest.
// tolerance: 1e-7 2e-3
extern "C" __global__ void approx_coarse(const unsigned* in, unsigned* out) {
    float a = (int)word(in, 0) * 0x1p-30f;
    __half h = a, p = __float2half(fabsf(a) + 2);
    Results(out) << PTX1("tanh.approx.f32", __float_as_uint(a)) << (float)hexp(h) << (float)hlog(p) << (float)hsqrt(p)
                 << (float)__hdiv(h, p);
}

// Up to 4 units in the last place, on either device.
// tolerance: 0 1e-6
extern "C" __global__ void approx_library_f32(const unsigned* in, unsigned* out) {
    float a = real(in, 0), b = real(in, 1), small = a / 64, unit = a / 512;
    Results(out) << expf(small) << exp2f(small) << powf(fabsf(b), unit) << tanhf(small) << tanf(unit) << atan2f(a, b)
                 << asinf(unit) << sinhf(small) << cbrtf(a) << hypotf(a, b) << rsqrtf(fabsf(a)) << fmodf(a, b);
}

// The f64 results differ by far less than the last place of the f32 that is kept.
// tolerance: 0 1.2e-7
extern "C" __global__ void approx_library_f64(const unsigned* in, unsigned* out) {
    double a = real64(in, 0), b = real64(in, 2), small = a / 64, unit = a / 512;
    Results(out) << (float)log(fabs(a)) << (float)pow(fabs(b), unit) << (float)tanh(small) << (float)tan(a)
                 << (float)atan2(a, b) << (float)acos(unit) << (float)cbrt(a) << (float)hypot(a, b)
                 << (float)rsqrt(fabs(a)) << (float)fmod(a, b);
}
