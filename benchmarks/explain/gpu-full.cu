// Four streams, each with a kernel that fills the GPU several times. Repair: grids that fit side by side.
#include "common.cuh"

int main(int argc, char** argv) {
    const bool fixed = is_fixed(argc, argv);
    for (cudaStream_t stream : four_streams()) work<<<fixed ? 16 : 4096, 256, 0, stream>>>(fixed ? 4000 : 1000);
    return finish();
}
