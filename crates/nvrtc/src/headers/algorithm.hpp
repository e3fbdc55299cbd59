#pragma once
#include <stdlib.h>
namespace std {
template <class _T> __host__ __device__ constexpr const _T&(min)(const _T& __a, const _T& __b) {
    return __b < __a ? __b : __a;
}
template <class _T> __host__ __device__ constexpr const _T&(max)(const _T& __a, const _T& __b) {
    return __a < __b ? __b : __a;
}
template <class _T> __host__ __device__ constexpr const _T& clamp(const _T& __x, const _T& __low, const _T& __high) {
    return __x < __low ? __low : __high < __x ? __high : __x;
}
template <class _T> __host__ __device__ void swap(_T& __a, _T& __b) {
    _T __held = static_cast<_T&&>(__a);
    __a = static_cast<_T&&>(__b);
    __b = static_cast<_T&&>(__held);
}
}
