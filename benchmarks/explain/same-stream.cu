// Small, long, independent kernels in one stream. Repair: a stream for each.
#include "common.cuh"

int main(int argc, char** argv) {
    const auto streams = four_streams();
    for (int i = 0; i < 4; i++) work<<<4, 256, 0, streams[is_fixed(argc, argv) ? i : 0]>>>(2000);
    return finish();
}
