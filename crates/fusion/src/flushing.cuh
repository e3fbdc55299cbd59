#ifndef GL_FLUSHING
#define GL_FLUSHING
// Arithmetic that takes subnormal operands and results for zero, as code that is compiled with -ftz=true does.
GL_INLINE float gl_ftz_add(float a, float b) { float r; asm("add.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_sub(float a, float b) { float r; asm("sub.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_mul(float a, float b) { float r; asm("mul.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_div(float a, float b) { float r; asm("div.rn.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
GL_INLINE float gl_ftz_flush(float a) { return gl_ftz_add(a, -0.f); }
#endif
