#pragma pack(push, 1)
struct Packed { char amount; const int* own; int* to; };
#pragma pack(pop)

__constant__ int table[2];
__device__ int calls = 100;

extern "C" __global__ void gather(Packed packed) { packed.to[0] = packed.amount + *packed.own + table[1] + ++calls; }

// Its result shows its cluster size, that it has its shared memory, and that it ran after `gather`.
extern "C" __global__ void clustered(int* to) {
    extern __shared__ int cells[];
    unsigned blocks = 2;
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
#endif
    volatile int* last = cells + 15000;
    *last = to[0];
    if (blockIdx.x == 0) to[1] = *last * blocks;
}

extern "C" __global__ void follow(int* const* stored, int* to) { *to = **stored; }
extern "C" __global__ void disguised(unsigned long long inverted, int* to) { *to = *(int*)~inverted; }
extern "C" __global__ void timed(long long* to) { *to = clock64(); }
