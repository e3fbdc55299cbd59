#ifndef GL_LIFTING
#define GL_LIFTING
// Arithmetic that takes subnormal operands and results for zero, as code that is compiled with -ftz=true does.
GL_INLINE float gl_ftz_add(float a, float b) { float r; asm("add.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_sub(float a, float b) { float r; asm("sub.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_mul(float a, float b) { float r; asm("mul.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_div(float a, float b) { float r; asm("div.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_flush(float a) { return gl_ftz_add(a, -0.f); }

// The compiler and the assembler compute a function of a constant themselves, with other bits than the GPU gives.
// Neither knows that this is zero.
GL_INLINE int gl_zero() { unsigned bytes; asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes)); return bytes >> 31; }
GL_INLINE float gl_veil(float v) { return gl_mix(v, gl_zero()); }
GL_INLINE double gl_veil(double v) { return gl_mix(v, gl_zero()); }
#endif
