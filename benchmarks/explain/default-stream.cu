// A kernel on the legacy default stream stands between those of four others. Repair: non-blocking streams.
#include "common.cuh"

int main(int argc, char** argv) {
    const auto streams = four_streams(is_fixed(argc, argv) ? cudaStreamNonBlocking : cudaStreamDefault);
    for (int i = 0; i < 16; i++) {
        work<<<4, 256, 0, streams[i % 4]>>>(1000);
        work<<<1, 32>>>(0);
    }
    return finish();
}
