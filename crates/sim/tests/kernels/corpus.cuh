// What the kernels of the corpus share.
//
// Each runs as 4 blocks of 128 threads with 4096 bytes of dynamic shared memory, compiled with
// --fmad=false. `in` is 16384 random words and `out` 16384 zeros. A thread's result j goes to
// out[j * 512 + thread], so a mismatch points at an operation. The simulator must give a GPU's
// bits, but for a kernel named approx_*, whose f32 results need only meet the tolerance above it.
#pragma once

typedef unsigned long long u64;
typedef long long i64;

__device__ inline unsigned thread() { return blockIdx.x * 128 + threadIdx.x; }

// The thread's input word j.
__device__ inline unsigned word(const unsigned* in, int j) { return in[j * 512 + thread()]; }

// Its input words j and j + 1.
__device__ inline u64 wide(const unsigned* in, int j) { return word(in, j) | (u64)word(in, j + 1) << 32; }

// Random signs and fractions, with magnitudes from 2^-7 up to 2^9.
__device__ inline float real(const unsigned* in, int j) {
    return __uint_as_float((word(in, j) & 0x87FFFFFFu) + 0x3C000000u);
}
__device__ inline double real64(const unsigned* in, int j) {
    return __longlong_as_double((wide(in, j) & 0x80FFFFFFFFFFFFFFull) + 0x3F80000000000000ull);
}

// Takes a thread's results in order. A 64-bit value counts as two, the low word first.
struct Results {
    unsigned* next;
    __device__ Results(unsigned* out) : next(out + thread()) {}
    __device__ Results& operator<<(unsigned value) {
        *next = value;
        next += 512;
        return *this;
    }
    __device__ Results& operator<<(int value) { return *this << (unsigned)value; }
    __device__ Results& operator<<(float value) { return *this << __float_as_uint(value); }
    __device__ Results& operator<<(u64 value) { return *this << (unsigned)value << (unsigned)(value >> 32); }
    __device__ Results& operator<<(i64 value) { return *this << (u64)value; }
    __device__ Results& operator<<(double value) { return *this << __double_as_longlong(value); }
};

// One instruction on 32-bit registers, which the compiler may not replace by another.
#define PTX(text, a, b, c)                                                                      \
    [](unsigned x, unsigned y, unsigned z) {                                                    \
        unsigned result;                                                                        \
        asm(text : "=r"(result) : "r"(x), "r"(y), "r"(z));                                      \
        return result;                                                                          \
    }(a, b, c)
#define PTX1(name, a) PTX(name " %0, %1;", a, 0, 0)
#define PTX2(name, a, b) PTX(name " %0, %1, %2;", a, b, 0)
#define PTX3(name, a, b, c) PTX(name " %0, %1, %2, %3;", a, b, c)
