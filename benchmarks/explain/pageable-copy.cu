// Four streams that upload, compute and download with ordinary host memory. Repair: pin it.
#include "common.cuh"

int main(int argc, char** argv) {
    const auto streams = four_streams();
    constexpr size_t BYTES = 4 * MIB;
    std::vector<char> pageable(4 * BYTES, 1);
    char *host = is_fixed(argc, argv) ? pinned(4 * BYTES) : pageable.data(), *device = on_device(4 * BYTES);
    for (int i = 0; i < 16; i++) {
        const size_t at = i % 4 * BYTES;
        CHECK(cudaMemcpyAsync(device + at, host + at, BYTES, cudaMemcpyHostToDevice, streams[i % 4]));
        work<<<4, 256, 0, streams[i % 4]>>>(1000);
        CHECK(cudaMemcpyAsync(host + at, device + at, BYTES, cudaMemcpyDeviceToHost, streams[i % 4]));
    }
    return finish();
}
