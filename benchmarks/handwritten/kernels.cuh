// The examples' kernels, twice: as they are written, and behind a `griddepcontrol.wait`.
#pragma once

namespace unchanged {
#include "examples.cuh"
}

// The same text as inlined device functions. `__restrict__` goes too: it allows non-coherent loads,
// which the assembler may move above the wait.
#pragma push_macro("__global__")
#undef __global__
#define __global__ __device__ __forceinline__
#define __restrict__
namespace inlined {
#include "examples.cuh"
}
#undef __restrict__
#pragma pop_macro("__global__")

// No kernel triggers its successor early: that can lose to a plain edge, and waiting alone does not.
#define WAITING_KERNEL(name)                                      \
    template <class... Args> __global__ void name(Args... args) { \
        asm volatile("griddepcontrol.wait;" ::: "memory");        \
        inlined::name(args...);                                   \
    }

namespace waiting {
WAITING_KERNEL(grow)
WAITING_KERNEL(hotspot)
WAITING_KERNEL(hotspot3d)
WAITING_KERNEL(update_h)
WAITING_KERNEL(update_e)
WAITING_KERNEL(jacobi)
WAITING_KERNEL(apply)
WAITING_KERNEL(descend)
WAITING_KERNEL(turn)
}
#undef WAITING_KERNEL
