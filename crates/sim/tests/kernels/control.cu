// Divergence and calls.
#include <assert.h>

#include "corpus.cuh"

extern "C" __global__ void divergent_loops(const unsigned* in, unsigned* out) {
    unsigned steps = 0, found = 0;
    for (unsigned n = word(in, 0) % 1000 + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    for (int j = 0; j < 32; j++) {
        unsigned a = word(in, j);
        if (a % 3 == 0) continue;
        if (a % 11 == 0) break;
        for (unsigned k = 0; k < a % 5; k++) found += a >> k;
    }
    Results results(out);
    results << steps << found;
    if (steps % 2) return;
    results << 1;
}

extern "C" __global__ void switches(const unsigned* in, unsigned* out) {
    unsigned value = word(in, 0);
    for (int j = 1; j < 9; j++) {
        unsigned a = word(in, j);
        switch (a % 9) {
            case 0: value += a; break;
            case 1: value ^= a; break;
            case 2: value *= 3;  // falls through
            case 3: value -= 5; break;
            case 4: value = __brev(value); break;
            case 5: value = value >> 3 | a; break;
            case 6: value = ~value; break;
            default: value = value % 1000;
        }
    }
    unsigned chosen;
    asm("{ cases: .branchtargets one, two, three; brx.idx %1, cases;\n"
        "one: mov.u32 %0, 10; bra done; two: mov.u32 %0, 20; bra done; three: mov.u32 %0, 30; done: }"
        : "=r"(chosen)
        : "r"(value % 3));
    Results(out) << value << chosen;
}

__device__ __noinline__ unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

struct Mixed {
    char tag;
    double weight;
    short parts[3];
};
__device__ __noinline__ Mixed rotate(Mixed m, int by) {
    return {(char)(m.tag + 1), m.weight * 2, {m.parts[by % 3], m.parts[(by + 1) % 3], m.parts[(by + 2) % 3]}};
}

extern "C" __global__ void device_functions(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0);
    Mixed m = rotate({(char)(a & 63), real64(in, 1), {1, -2, 3}}, a % 3);
    Results(out) << fibonacci(a % 9) << m.tag << m.weight << m.parts[0] << m.parts[2];
}

__device__ __noinline__ unsigned twice(unsigned x) { return 2 * x; }
__device__ __noinline__ unsigned square(unsigned x) { return x * x; }
__device__ unsigned (*functions[2])(unsigned) = {twice, square};

struct Shape {
    unsigned side;
    __device__ virtual unsigned rim() const { return 4 * side; }
};
struct Triangle : Shape {
    __device__ unsigned rim() const override { return 3 * side; }
};
__device__ __noinline__ unsigned rim_of(const Shape& shape) { return shape.rim(); }

extern "C" __global__ void indirect_calls(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0);
    Shape shape;
    Triangle triangle;
    shape.side = triangle.side = a;
    Results(out) << functions[a % 2](a) << rim_of(a & 2 ? triangle : shape);
}

extern "C" __global__ void system_calls(const unsigned* in, unsigned* out) {
    asm volatile("griddepcontrol.wait;");
    assert(word(in, 0) != word(in, 1));
    unsigned lane, lower, dynamic;
    asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt; mov.u32 %2, %%dynamic_smem_size;"
        : "=r"(lane), "=r"(lower), "=r"(dynamic));
    // It prints nothing, and gives the number of its arguments.
    int printed = thread() == 5 ? printf("%s%s", "", "") : 0;
    Results(out) << lane << lower << dynamic << blockDim.x * gridDim.x + warpSize << printed;
}
