// A whole program, with host code of every common kind around its kernels.
#include <chrono>
#include <iostream>
#include <vector>
#include "util.h"
using std::vector;

constexpr int square(int x) { return x * x; }
constexpr int TILE = square(4);
const float GAIN = 0.5f; int n = 1 << 10;
static const char* usage = R"(program {n)";
typedef vector<float> Host;

__constant__ float weights[3];
static __device__ int calls;

struct Params {
    float dt;
    int steps;
    void print() const { std::cout << dt << '}' << std::endl; }
};

class Timer {
public:
    Timer() : start{std::chrono::steady_clock::now()}, laps{0} {}
    double seconds() const;
private:
    std::chrono::steady_clock::time_point start;
    int laps;
};
double Timer::seconds() const { return 1'000 * laps; }

__global__ void step(float* x, Params p, uint n) {
    __shared__ float tile[TILE];
    tile[threadIdx.x] = twice(x[threadIdx.x]) * GAIN * weights[1] + calls;
    __syncthreads();
    x[threadIdx.x] = tile[n] * p.dt * float(M_PI);
}

namespace math {
template <class T> __global__ void clear(T* x) { x[threadIdx.x] = 0; }
extern "C" __global__ void count(unsigned* x) { atomicAdd(x, 1u); }
template <class T> void launch(T* x) { clear<<<1, 32>>>(x); }
}

#define FILLER(type) __global__ void fill_##type(type* x) { *x = 1; }
FILLER(int)

void step(Host& x) {
#ifdef VERBOSE
    std::cout << usage;
#endif
    for (auto& value : x) value = twice(value);
}

std::ostream& operator<<(std::ostream& out, const Params& p) { return out << p.steps; }

int main(int argc, char** argv) try {
    Host host(n);
    float* x;
    CHECK(cudaMalloc(&x, n * sizeof(float)));
    step<<<n / TILE, TILE>>>(x, Params{0.1f, 3}, n);
    step(host);
} catch (...) {
    return 1;
}
