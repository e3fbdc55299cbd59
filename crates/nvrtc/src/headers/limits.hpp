#pragma once
#include <float.h>
#include <stddef.h>
namespace std {
// Left undefined, so that an unknown type is an error rather than a silent zero.
template <class _T> struct numeric_limits;
template <class _T> struct numeric_limits<const _T> : numeric_limits<_T> {};
template <class _T> struct numeric_limits<volatile _T> : numeric_limits<_T> {};

#define __GL_VALUE(type, name, value) \
    static __host__ __device__ constexpr type(name)() noexcept { return value; }

template <class _T, int _Bits = 8 * sizeof(_T)> struct __integer_limits {
    static constexpr bool is_specialized = true, is_integer = true, is_exact = true, is_iec559 = false;
    static constexpr bool is_signed = _T(-1) < _T(1) && _Bits > 1, has_infinity = false, has_quiet_NaN = false;
    static constexpr int radix = 2, digits = _Bits - is_signed, digits10 = digits * 301 / 1000;
    __GL_VALUE(_T, max, _T(~0ULL >> (64 - digits)))
    __GL_VALUE(_T, min, _T(is_signed ? ~(~0ULL >> (64 - digits)) : 0))
    __GL_VALUE(_T, lowest, (min)())
    __GL_VALUE(_T, epsilon, 0)
    __GL_VALUE(_T, infinity, 0)
    __GL_VALUE(_T, quiet_NaN, 0)
};
template <> struct numeric_limits<bool> : __integer_limits<bool, 1> {};
template <> struct numeric_limits<char> : __integer_limits<char> {};
template <> struct numeric_limits<signed char> : __integer_limits<signed char> {};
template <> struct numeric_limits<unsigned char> : __integer_limits<unsigned char> {};
template <> struct numeric_limits<short> : __integer_limits<short> {};
template <> struct numeric_limits<unsigned short> : __integer_limits<unsigned short> {};
template <> struct numeric_limits<int> : __integer_limits<int> {};
template <> struct numeric_limits<unsigned> : __integer_limits<unsigned> {};
template <> struct numeric_limits<long> : __integer_limits<long> {};
template <> struct numeric_limits<unsigned long> : __integer_limits<unsigned long> {};
template <> struct numeric_limits<long long> : __integer_limits<long long> {};
template <> struct numeric_limits<unsigned long long> : __integer_limits<unsigned long long> {};

#define __GL_FLOAT_LIMITS(type, prefix)                                                                \
    template <> struct numeric_limits<type> {                                                          \
        static constexpr bool is_specialized = true, is_integer = false, is_exact = false;             \
        static constexpr bool is_iec559 = true, is_signed = true;                                      \
        static constexpr bool has_infinity = true, has_quiet_NaN = true;                               \
        static constexpr int radix = 2, digits = prefix##_MANT_DIG, digits10 = prefix##_DIG;           \
        static constexpr int max_digits10 = prefix##_DECIMAL_DIG;                                      \
        static constexpr int min_exponent = prefix##_MIN_EXP, max_exponent = prefix##_MAX_EXP;         \
        __GL_VALUE(type, max, prefix##_MAX)                                                            \
        __GL_VALUE(type, min, prefix##_MIN)                                                            \
        __GL_VALUE(type, lowest, -prefix##_MAX)                                                        \
        __GL_VALUE(type, epsilon, prefix##_EPSILON)                                                    \
        __GL_VALUE(type, denorm_min, prefix##_TRUE_MIN)                                                \
        __GL_VALUE(type, infinity, __INFINITY__)                                                       \
        __GL_VALUE(type, quiet_NaN, __NAN__)                                                           \
    };
__GL_FLOAT_LIMITS(float, FLT)
__GL_FLOAT_LIMITS(double, DBL)
#undef __GL_FLOAT_LIMITS
#undef __GL_VALUE
}
