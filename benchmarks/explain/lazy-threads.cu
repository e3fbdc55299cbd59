// One thread's first launch of a kernel, behind a long one, while another thread keeps launching. Repair: a warm-up.
#include <chrono>
#include <thread>

#include "common.cuh"

__global__ void late(int microseconds) { pass_time(microseconds); }

int main(int argc, char** argv) {
    using namespace std::chrono_literals;
    const auto streams = four_streams();
    work<<<1, 32>>>(0);
    if (is_fixed(argc, argv)) late<<<1, 32>>>(0);
    CHECK(cudaDeviceSynchronize());
    std::thread other([&] {
        for (int i = 0; i < 100; i++) {
            work<<<1, 32, 0, streams[1]>>>(300);
            CHECK(cudaStreamSynchronize(streams[1]));
        }
    });
    work<<<1, 32, 0, streams[0]>>>(30000);
    std::this_thread::sleep_for(5ms);
    late<<<1, 32, 0, streams[2]>>>(10);
    other.join();
    return finish();
}
