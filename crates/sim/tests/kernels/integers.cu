// Integer arithmetic and bit operations.
#include "corpus.cuh"

extern "C" __global__ void integers_32(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0), b = word(in, 1), c = word(in, 2), d = (b >> (c & 31)) | 2;
    Results(out) << a + b << a - b << a * b + c << __umulhi(a, b) << __mulhi(a, b) << a / d << a % d
                 << (int)a / (int)d << (int)a % (int)d << a / 7 << (int)a % 10 << min(a, b) << max((int)a, (int)b)
                 << abs((int)(a | 1)) << (a << (c & 31)) << ((int)a >> (c & 31)) << __sad(a, b, c) << __mul24(a, b)
                 << __umul24(a, b) << __hadd((int)a, (int)b) << (a < b) + 2 * ((int)a < (int)b);
}

extern "C" __global__ void integers_64(const unsigned* in, unsigned* out) {
    u64 a = wide(in, 0), b = wide(in, 2);
    unsigned n = word(in, 4) & 63;
    u64 d = (b >> n) | 2;
    Results(out) << a + b << a - b << a * b + d << __umul64hi(a, b) << __mul64hi(a, b) << a / d << (i64)a % (i64)d
                 << (a << n) << (a >> n) << ((i64)a >> n) << min((i64)a, (i64)b) << (i64)(int)a * (int)b
                 << __brevll(a) << __popcll(a) << __clzll(d) << __ffsll(a << n) << (a < b);
}

extern "C" __global__ void integers_narrow(const unsigned* in, unsigned* out) {
    unsigned t = thread();
    short a = ((const short*)in)[2 * t], b = ((const short*)in)[2 * t + 1];
    signed char c = ((const signed char*)in)[4 * t + 1];
    unsigned char d = ((const unsigned char*)in)[4 * t + 2];
    Results(out) << 0 << a << c << d << (short)(a * b) << (short)(a / (short)(d | 1)) << (short)(a >> (d & 15))
                 << (unsigned char)(c + d) << (a < b) << (unsigned short)a % 11 << (i64)c;
    ((unsigned char*)out)[4 * t + 1] = d;
    ((short*)out)[2 * t + 1] = a;
}

extern "C" __global__ void bit_operations(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0), b = word(in, 1), c = word(in, 2), n = c & 63, m = c >> 28;
    Results(out) << __popc(a) << __clz(a >> m) << __ffs(a << m) << __brev(a) << __byte_perm(a, b, c & 0x7777)
                 << __funnelshift_l(a, b, n) << __funnelshift_rc(a, b, n) << PTX2("shl.b32", a, n)
                 << PTX2("shr.s32", a, n) << PTX3("bfe.u32", a, n, m) << PTX3("bfe.s32", a, n & 15, m + 1)
                 << PTX("bfi.b32 %0, %1, %2, %3, 5;", a, b, n & 31) << PTX("lop3.b32 %0, %1, %2, %3, 0xE8;", a, b, c)
                 << PTX1("bfind.u32", a >> m) << PTX2("bmsk.clamp.b32", n & 31, m) << PTX2("szext.clamp.s32", a, m + 1)
                 << PTX3("prmt.b32.f4e", a, b, c) << __fns(a, n & 31, 2);
}

extern "C" __global__ void carry_chains(const unsigned* in, unsigned* out) {
    u64 a = wide(in, 0), b = wide(in, 2);
    u64 sum, sum_carry;
    asm("add.cc.u64 %0, %2, %3; addc.u64 %1, 0, 0;" : "=l"(sum), "=l"(sum_carry) : "l"(a), "l"(b));
    unsigned low, high, carry, product_low, product_high;
    asm("sub.cc.u32 %0, %3, %5; subc.cc.u32 %1, %4, %6; subc.u32 %2, 0, 0;"
        : "=&r"(low), "=&r"(high), "=r"(carry)
        : "r"(word(in, 0)), "r"(word(in, 1)), "r"(word(in, 2)), "r"(word(in, 3)));
    asm("mad.lo.cc.u32 %0, %2, %3, %4; madc.hi.u32 %1, %2, %3, %5;"
        : "=&r"(product_low), "=r"(product_high)
        : "r"(word(in, 0)), "r"(word(in, 1)), "r"(word(in, 2)), "r"(word(in, 3)));
    Results(out) << low << high << carry << product_low << product_high << sum << sum_carry;
}

extern "C" __global__ void packed_integers(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0), b = word(in, 1), c = word(in, 2);
    Results(out) << __dp4a(a, b, c) << __dp4a((int)a, (int)b, (int)c) << __dp2a_hi(a, b, c) << __vadd2(a, b)
                 << __vaddus4(a, b) << __vabsdiffu4(a, b) << __vsadu4(a, b) << __vmaxs2(a, b) << __vcmpgtu4(a, b)
                 << PTX2("add.sat.s32", a, b) << PTX1("cvt.sat.s8.s32", (int)a >> 23)
                 << PTX2("cvt.pack.sat.s16.s32", (int)a >> 15, (int)b >> 15);
}
