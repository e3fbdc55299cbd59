#pragma once
// In C++, a function of <cmath> computes in double if an argument is an integer, or if floats and doubles are mixed.
// NVRTC has only the overloads for all floats and all doubles. Where one of those fits exactly, it wins over these.
namespace graphlaunch_promotion {
// `type` exists for the standard numbers alone, so that these overloads never take a __half or a user's type.
template <class T> struct number {};
#define GRAPHLAUNCH_NUMBER(T) template <> struct number<T> { typedef int type; };
GRAPHLAUNCH_NUMBER(bool) GRAPHLAUNCH_NUMBER(char) GRAPHLAUNCH_NUMBER(signed char) GRAPHLAUNCH_NUMBER(unsigned char)
GRAPHLAUNCH_NUMBER(short) GRAPHLAUNCH_NUMBER(unsigned short)
GRAPHLAUNCH_NUMBER(int) GRAPHLAUNCH_NUMBER(unsigned) GRAPHLAUNCH_NUMBER(long) GRAPHLAUNCH_NUMBER(unsigned long)
GRAPHLAUNCH_NUMBER(long long) GRAPHLAUNCH_NUMBER(unsigned long long)
GRAPHLAUNCH_NUMBER(float) GRAPHLAUNCH_NUMBER(double)
#undef GRAPHLAUNCH_NUMBER
}
#define GRAPHLAUNCH_IS_NUMBER(T) typename graphlaunch_promotion::number<T>::type = 0
#define GRAPHLAUNCH_ONE(f) template <class A, GRAPHLAUNCH_IS_NUMBER(A)> \
    __device__ inline auto f(A a) -> decltype(f(0.0)) { return f((double)a); }
#define GRAPHLAUNCH_TWO(f) template <class A, class B, GRAPHLAUNCH_IS_NUMBER(A), GRAPHLAUNCH_IS_NUMBER(B)> \
    __device__ inline double f(A a, B b) { return f((double)a, (double)b); }
GRAPHLAUNCH_ONE(acos) GRAPHLAUNCH_ONE(acosh) GRAPHLAUNCH_ONE(asin) GRAPHLAUNCH_ONE(asinh) GRAPHLAUNCH_ONE(atan)
GRAPHLAUNCH_ONE(atanh) GRAPHLAUNCH_ONE(cbrt) GRAPHLAUNCH_ONE(ceil) GRAPHLAUNCH_ONE(cos) GRAPHLAUNCH_ONE(cosh)
GRAPHLAUNCH_ONE(erf) GRAPHLAUNCH_ONE(erfc) GRAPHLAUNCH_ONE(exp) GRAPHLAUNCH_ONE(exp2) GRAPHLAUNCH_ONE(expm1)
GRAPHLAUNCH_ONE(fabs) GRAPHLAUNCH_ONE(floor) GRAPHLAUNCH_ONE(ilogb) GRAPHLAUNCH_ONE(isfinite) GRAPHLAUNCH_ONE(isinf)
GRAPHLAUNCH_ONE(isnan) GRAPHLAUNCH_ONE(lgamma) GRAPHLAUNCH_ONE(llrint) GRAPHLAUNCH_ONE(llround) GRAPHLAUNCH_ONE(log)
GRAPHLAUNCH_ONE(log10) GRAPHLAUNCH_ONE(log1p) GRAPHLAUNCH_ONE(log2) GRAPHLAUNCH_ONE(logb) GRAPHLAUNCH_ONE(lrint)
GRAPHLAUNCH_ONE(lround) GRAPHLAUNCH_ONE(nearbyint) GRAPHLAUNCH_ONE(rint) GRAPHLAUNCH_ONE(round)
GRAPHLAUNCH_ONE(signbit) GRAPHLAUNCH_ONE(sin) GRAPHLAUNCH_ONE(sinh) GRAPHLAUNCH_ONE(sqrt) GRAPHLAUNCH_ONE(tan)
GRAPHLAUNCH_ONE(tanh) GRAPHLAUNCH_ONE(tgamma) GRAPHLAUNCH_ONE(trunc)
GRAPHLAUNCH_TWO(atan2) GRAPHLAUNCH_TWO(copysign) GRAPHLAUNCH_TWO(fdim) GRAPHLAUNCH_TWO(fmax) GRAPHLAUNCH_TWO(fmin)
GRAPHLAUNCH_TWO(fmod) GRAPHLAUNCH_TWO(hypot) GRAPHLAUNCH_TWO(nextafter) GRAPHLAUNCH_TWO(pow)
GRAPHLAUNCH_TWO(remainder)
template <class A, class B, class C, GRAPHLAUNCH_IS_NUMBER(A), GRAPHLAUNCH_IS_NUMBER(B), GRAPHLAUNCH_IS_NUMBER(C)>
__device__ inline double fma(A a, B b, C c) { return fma((double)a, (double)b, (double)c); }
