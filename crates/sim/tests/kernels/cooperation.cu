// Threads that work together.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "corpus.cuh"

namespace cg = cooperative_groups;

extern "C" __global__ void shuffles(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0);
    Results(out) << __shfl_sync(~0u, a, word(in, 1) % 32) << __shfl_up_sync(~0u, a, 3) << __shfl_down_sync(~0u, a, 5)
                 << __shfl_xor_sync(~0u, a, 9) << __shfl_sync(~0u, a, 2, 8) << __shfl_up_sync(~0u, a, 1, 4)
                 << __shfl_down_sync(~0u, a, 2, 16) << __shfl_xor_sync(~0u, wide(in, 0), 1);
}

extern "C" __global__ void votes(const unsigned* in, unsigned* out) {
    unsigned a = word(in, 0);
    int alike;
    Results(out) << __ballot_sync(~0u, a & 1) << __any_sync(~0u, a % 32 == 0) << __all_sync(~0u, a % 32 != 0)
                 << __uni_sync(~0u, a % 32 == 0) << __match_any_sync(~0u, a % 5) << __match_any_sync(~0u, (u64)(a % 3) << 40)
                 << __match_all_sync(~0u, a % 32 == 0, &alike) << __reduce_add_sync(~0u, a)
                 << __reduce_min_sync(~0u, (int)a) << __reduce_max_sync(~0u, a) << __reduce_xor_sync(~0u, a);
}

extern "C" __global__ void diverged_warps(const unsigned* in, unsigned* out) {
    __shared__ volatile unsigned posted[128];
    unsigned a = word(in, 0), odd = __ballot_sync(~0u, a & 1), sum, neighbour;
    // The two sides meet at different instructions.
    if (a & 1) {
        sum = __reduce_add_sync(odd, a);
        posted[threadIdx.x] = a;
        __syncwarp();
        neighbour = posted[threadIdx.x ^ 1];
    } else {
        sum = __reduce_max_sync(~odd, a);
        posted[threadIdx.x] = ~a;
        __syncwarp();
        neighbour = posted[threadIdx.x ^ 2];
    }
    unsigned rounds = 0;
    for (unsigned left = a % 8; __any_sync(~0u, left > 0); rounds++) left -= left > 0;
    Results(out) << sum << neighbour << rounds;
}

extern "C" __global__ void barriers(const unsigned* in, unsigned* out) {
    __shared__ unsigned sums[128], handed[64];
    unsigned a = word(in, 0), i = threadIdx.x;
    Results results(out);
    results << __syncthreads_count(a & 1) << (__syncthreads_and(a % 128 != 0) != 0) << (__syncthreads_or(a % 128 == 0) != 0);
    sums[i] = a;
    for (unsigned half = 64; half > 0; half /= 2) {
        __syncthreads();
        if (i < half) sums[i] += sums[i + half];
    }
    __syncthreads();
    results << sums[0];
    // Warps 0 and 1 each hand their words to another warp, through a barrier of their own.
    if (i < 64) {
        handed[i] = a;
        asm volatile("bar.arrive %0, 64;" ::"r"(1 + i / 32) : "memory");
    } else {
        asm volatile("bar.sync %0, 64;" ::"r"(i / 32 - 1) : "memory");
        results << handed[i - 64];
    }
}

extern "C" __global__ void early_exits(const unsigned* in, unsigned* out) {
    __shared__ unsigned words[70];
    if (threadIdx.x >= 70) return;
    words[threadIdx.x] = word(in, 0);
    __syncthreads();
    Results(out) << words[69 - threadIdx.x];
}

extern "C" __global__ void group_tiles(const unsigned* in, unsigned* out) {
    cg::thread_block block = cg::this_thread_block();
    auto warp = cg::tiled_partition<32>(block);
    auto eight = cg::tiled_partition<8>(block);
    auto two_warps = cg::tiled_partition<64>(block);
    unsigned a = word(in, 0);
    auto alike = cg::labeled_partition(warp, a % 3);
    Results results(out);
    results << cg::reduce(warp, a, cg::plus<unsigned>()) << cg::reduce(eight, (float)(a >> 16), cg::plus<float>())
            << cg::inclusive_scan(eight, a) << eight.shfl(a, 3) << eight.ballot(a & 1) << alike.size()
            << cg::reduce(alike, a, cg::greater<unsigned>());
    block.sync();
    results << cg::reduce(two_warps, a, cg::plus<unsigned>());
}
