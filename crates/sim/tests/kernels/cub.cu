// CUB's block and warp primitives.
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_scan.cuh>

#include "corpus.cuh"

extern "C" __global__ void cub_sums(const unsigned* in, unsigned* out) {
    using Reduce = cub::BlockReduce<double, 128>;
    using Scan = cub::BlockScan<unsigned, 128>;
    using WarpScan = cub::WarpScan<float>;
    __shared__ Reduce::TempStorage reduce;
    __shared__ Scan::TempStorage scan;
    __shared__ WarpScan::TempStorage warp_scan[4];
    unsigned a = word(in, 0), before;
    float within_warp;
    double total = Reduce(reduce).Sum((double)a);
    Scan(scan).ExclusiveSum(a, before);
    WarpScan(warp_scan[threadIdx.x / 32]).InclusiveSum((float)(a >> 16), within_warp);
    Results(out) << (threadIdx.x == 0 ? total : 0.0) << before << within_warp;
}

extern "C" __global__ void cub_sort(const unsigned* in, unsigned* out) {
    using Load = cub::BlockLoad<unsigned, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Sort = cub::BlockRadixSort<unsigned, 128, 4>;
    __shared__ Load::TempStorage load;
    __shared__ Sort::TempStorage sort;
    unsigned keys[4];
    Load(load).Load(in + 512 * blockIdx.x, keys);
    Sort(sort).Sort(keys);
    Results(out) << keys[0] << keys[1] << keys[2] << keys[3];
}
