// Library code whose effects must be known exactly. `corpus.rs` explains the `//:` lines.
#include <cooperative_groups.h>
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

#define KERNEL extern "C" __global__ void

//: block_sum r w
KERNEL block_sum(const double* in, double* out) {
    using Reduce = cub::BlockReduce<double, 128>;
    __shared__ Reduce::TempStorage storage;
    out[blockIdx.x] = Reduce(storage).Sum(in[threadIdx.x]);
}
//: block_scan r w
KERNEL block_scan(int* in, int* out) {
    using Scan = cub::BlockScan<int, 128>;
    __shared__ Scan::TempStorage storage;
    int items[4];
    cub::BlockLoad<int, 128, 4, cub::BLOCK_LOAD_VECTORIZE>().Load(in, items);
    Scan(storage).ExclusiveSum(items, items);
    cub::BlockStore<int, 128, 4, cub::BLOCK_STORE_VECTORIZE>().Store(out, items);
}
//: block_sort r w
KERNEL block_sort(const float* in, float* out, int n) {
    float items[2];
    cub::BlockLoad<float, 64, 2, cub::BLOCK_LOAD_TRANSPOSE>().Load(in, items, n, 0.f);
    cub::BlockRadixSort<float, 64, 2>().Sort(items);
    cub::BlockStore<float, 64, 2, cub::BLOCK_STORE_WARP_TRANSPOSE>().Store(out, items, n);
}
//: tiles r w
KERNEL tiles(const int* in, int* out) {
    const auto block = cooperative_groups::this_thread_block();
    const auto tile = cooperative_groups::tiled_partition<16>(block);
    out[block.thread_rank()] = tile.shfl_down(in[tile.thread_rank()], 1);
    block.sync();
}
