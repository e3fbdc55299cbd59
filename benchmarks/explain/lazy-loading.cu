// Four streams that run two instances of a template, the second not yet loaded. Repair: a warm-up.
#include "common.cuh"

template <class T> __global__ void solve(int microseconds) { pass_time(microseconds); }

int main(int argc, char** argv) {
    const auto streams = four_streams();
    if (is_fixed(argc, argv)) {
        solve<float><<<4, 256>>>(0);
        solve<double><<<4, 256>>>(0);
        CHECK(cudaDeviceSynchronize());
    }
    for (int i : {0, 1}) solve<float><<<4, 256, 0, streams[i]>>>(5000);
    for (int i : {2, 3}) solve<double><<<4, 256, 0, streams[i]>>>(5000);
    return finish();
}
