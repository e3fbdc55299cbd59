#ifndef GL_PRELUDE
#define GL_PRELUDE
#define GL_INLINE static __device__ __forceinline__

// Neighbouring cells that one instruction can move.
template <class T, int N, int ALIGNMENT = sizeof(T) * N> struct alignas(ALIGNMENT) gl_pack { T at[N]; };

// The compiler learns nothing about a value that passes through here, as if it had gone through memory.
GL_INLINE float gl_hide(float v) { asm("" : "+f"(v)); return v; }
GL_INLINE double gl_hide(double v) { asm("" : "+d"(v)); return v; }
GL_INLINE long long gl_hide(long long v) { asm("" : "+l"(v)); return v; }
GL_INLINE unsigned long long gl_hide(unsigned long long v) { asm("" : "+l"(v)); return v; }
template <class T> GL_INLINE T gl_hide(T v) { int wide = v; asm("" : "+r"(wide)); return (T)wide; }

// Has `v` computed here, while loads are in flight, rather than where it is used.
GL_INLINE int gl_pin(int v) { asm volatile("" : "+r"(v)); return v; }

// The assembler sees through gl_hide, so a constant is also mixed with a zero that only the launch knows.
GL_INLINE float gl_mix(float v, int zero) { return __int_as_float(__float_as_int(v) ^ zero); }
GL_INLINE double gl_mix(double v, int zero) { return __longlong_as_double(__double_as_longlong(v) ^ zero); }
template <class T> GL_INLINE T gl_mix(T v, int zero) { return (T)(v ^ zero); }

GL_INLINE float gl_from_f16(unsigned short v) { float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(v)); return r; }
GL_INLINE unsigned short gl_to_f16(float v) { unsigned short r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(v)); return r; }
GL_INLINE float gl_from_bf16(unsigned short v) { return __uint_as_float((unsigned)v << 16); }
GL_INLINE unsigned short gl_to_bf16(float v) {
    const unsigned bits = __float_as_uint(v);
    return v != v ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T> GL_INLINE T gl_select(bool test, T yes, T no) { return test ? yes : no; }
template <class T> GL_INLINE T gl_clamp(T v, T most) { return v < 0 ? 0 : v > most ? most : v; }
template <class T> GL_INLINE T gl_shuffle(T v, int lane, int width) { return (T)__shfl_sync(~0u, +v, lane, width); }

struct gl_sum {
    GL_INLINE float of(float a, float b) { return a + b; }
    GL_INLINE double of(double a, double b) { return a + b; }
    template <class T> GL_INLINE T of(T a, T b) { return (T)((unsigned long long)a + (unsigned long long)b); }
};
struct gl_min { template <class T> GL_INLINE T of(T a, T b) { return a <= b || a != a ? a : b; } };
struct gl_max { template <class T> GL_INLINE T of(T a, T b) { return a >= b || a != a ? a : b; } };

// Lane 0 gets the warp's total, by a tree that halves the lanes.
template <class How, class T> GL_INLINE T gl_warp_total(T v) {
#pragma unroll
    for (int half = 16; half > 0; half /= 2) v = How::of(v, (T)__shfl_down_sync(~0u, +v, half));
    return v;
}
#endif
