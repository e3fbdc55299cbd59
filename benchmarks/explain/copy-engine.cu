// Four graphs that each upload three arrays for a short kernel. Repair: upload once, beforehand.
#include "common.cuh"

int main(int argc, char** argv) {
    const bool fixed = is_fixed(argc, argv);
    const auto streams = four_streams();
    constexpr size_t BYTES = 4 * MIB;
    char *host = pinned(12 * BYTES), *device = on_device(12 * BYTES);
    if (fixed) CHECK(cudaMemcpy(device, host, 12 * BYTES, cudaMemcpyHostToDevice));

    std::array<cudaGraphExec_t, 4> graphs;
    for (int i = 0; i < 4; i++) {
        graphs[i] = capture(streams[i], [&] {
            for (size_t at = 3 * i * BYTES; !fixed && at < 3 * (i + 1) * BYTES; at += BYTES) {
                CHECK(cudaMemcpyAsync(device + at, host + at, BYTES, cudaMemcpyHostToDevice, streams[i]));
            }
            work<<<4, 256, 0, streams[i]>>>(50);
        });
    }
    for (int i = 0; i < 4; i++) CHECK(cudaGraphLaunch(graphs[i], streams[i]));
    return finish();
}
