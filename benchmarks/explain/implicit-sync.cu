// Scratch memory is freed after each launch, which waits for the whole GPU. Repair: keep it.
#include "common.cuh"

int main(int argc, char** argv) {
    const bool fixed = is_fixed(argc, argv);
    const auto streams = four_streams();
    for (int i = 0; i < 16; i++) {
        char* scratch = fixed ? nullptr : on_device(MIB);
        work<<<4, 256, 0, streams[i % 4]>>>(1000);
        if (scratch) CHECK(cudaFree(scratch));
    }
    return finish();
}
