// A graph of one tiny kernel, replayed many times. Repair: 100 kernels in the graph.
#include "common.cuh"

int main(int argc, char** argv) {
    const cudaStream_t stream = four_streams()[0];
    const int kernels = is_fixed(argc, argv) ? 100 : 1;
    const cudaGraphExec_t graph = line_of(kernels, 0, stream);
    for (int i = 0; i < 1000 / kernels; i++) CHECK(cudaGraphLaunch(graph, stream));
    return finish();
}
