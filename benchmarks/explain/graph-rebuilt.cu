// A graph is captured and instantiated for each of its launches. Repair: build it once.
#include "common.cuh"

int main(int argc, char** argv) {
    const cudaStream_t stream = four_streams()[0];
    cudaGraphExec_t graph = nullptr;
    for (int i = 0; i < 20; i++) {
        if (graph && !is_fixed(argc, argv)) {
            CHECK(cudaGraphExecDestroy(graph));
            graph = nullptr;
        }
        if (!graph) graph = line_of(50, 2, stream);
        CHECK(cudaGraphLaunch(graph, stream));
    }
    return finish();
}
