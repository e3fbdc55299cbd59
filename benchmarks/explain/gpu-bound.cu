// Twenty kernels of 2 ms that use the whole GPU. Repair: far quicker kernels.
#include "common.cuh"

int main(int argc, char** argv) {
    int multiprocessors;
    CHECK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    for (int i = 0; i < 20; i++) work<<<multiprocessors, 1024>>>(is_fixed(argc, argv) ? 0 : 2000);
    return finish();
}
