// Many tiny kernels, launched one by one. Repair: replay a graph of 100.
#include "common.cuh"

int main(int argc, char** argv) {
    const cudaStream_t stream = four_streams()[0];
    if (is_fixed(argc, argv)) {
        const cudaGraphExec_t batch = line_of(100, 0, stream);
        for (int i = 0; i < 10; i++) CHECK(cudaGraphLaunch(batch, stream));
    } else {
        for (int i = 0; i < 1000; i++) work<<<1, 32, 0, stream>>>(0);
    }
    return finish();
}
