// What the test programs share. They use the driver's interface alone, so they run on the test driver too.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#define OK(call) expect((call) == CUDA_SUCCESS, #call, __LINE__)
#define EXPECT(condition) expect((condition), #condition, __LINE__)

inline void expect(bool holds, const char* text, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s\n", line, text);
    _Exit(1);
}

// to[i] = FACTOR * to[i] + from[i] + amount, so that any change of order shows.
#define KERNEL(name, factor)                                                               \
    ".visible .entry " name "(.param .u64 from, .param .u64 to, .param .u32 amount) {\n"   \
    "  .reg .b64 %from, %to, %at; .reg .b32 %i, %n, %t, %x, %y, %amount;\n"                \
    "  ld.param.u64 %from, [from]; ld.param.u64 %to, [to]; ld.param.u32 %amount, [amount];\n" \
    "  mov.u32 %i, %ctaid.x; mov.u32 %n, %ntid.x; mov.u32 %t, %tid.x;\n"                   \
    "  mad.lo.u32 %i, %i, %n, %t; mul.wide.u32 %at, %i, 4;\n"                              \
    "  add.u64 %from, %from, %at; add.u64 %to, %to, %at;\n"                                \
    "  ld.global.u32 %x, [%from]; ld.global.u32 %y, [%to];\n"                              \
    "  mad.lo.u32 %y, %y, " factor ", %x; add.u32 %y, %y, %amount;\n"                      \
    "  st.global.u32 [%to], %y; ret;\n}\n"

#define HEADER ".version 7.0\n.target sm_75\n.address_size 64\n"

static const char KERNELS[] = HEADER KERNEL("mix", "3") KERNEL("stir", "5");

// A buffer has a cell for each thread of the largest grid.
static const unsigned BLOCK = 2, MOST_BLOCKS = 4, CELLS = BLOCK * MOST_BLOCKS, BYTES = 4 * CELLS;

inline uint64_t combine(uint64_t hash, uint64_t value) { return (hash ^ value) * 0x100000001b3 + 1; }

inline uint64_t hash_of(CUdeviceptr buffer) {
    uint32_t cells[CELLS];
    OK(cuMemcpyDtoH(cells, buffer, BYTES));
    uint64_t hash = 0;
    for (uint32_t cell : cells) hash = combine(hash, cell);
    return hash;
}

// Keeps the host as busy between two launches as an interpreter would, so that another thread sends them.
inline void compute() {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(8);
    while (std::chrono::steady_clock::now() < end) {}
}

inline CUcontext open_context() {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    return context;
}
