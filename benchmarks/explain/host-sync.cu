// The host waits for each stream before it launches into the next. Repair: wait once, at the end.
#include "common.cuh"

int main(int argc, char** argv) {
    const auto streams = four_streams();
    for (int i = 0; i < 16; i++) {
        work<<<4, 256, 0, streams[i % 4]>>>(1000);
        if (!is_fixed(argc, argv)) CHECK(cudaStreamSynchronize(streams[i % 4]));
    }
    return finish();
}
