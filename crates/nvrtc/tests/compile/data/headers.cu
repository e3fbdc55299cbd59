#include <algorithm>
#include <assert.h>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <float.h>
#include <iostream>
#include <limits>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/time.h>
#include <vector>
using namespace std;

struct Pair { char a; double b; };
static_assert(offsetof(Pair, b) == 8, "");
static_assert(numeric_limits<int>::min() == INT_MIN && numeric_limits<int64_t>::max() == INT64_MAX, "");
static_assert(numeric_limits<uint8_t>::max() == 255 && numeric_limits<short>::lowest() == -32768, "");
static_assert(numeric_limits<uint64_t>::max() == UINT64_C(0xffffffffffffffff) && numeric_limits<bool>::max(), "");
static_assert(FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_EPSILON == 0x1p-23f, "");
static_assert(DBL_MAX == 0x1.fffffffffffffp1023 && DBL_MIN == 0x1p-1022 && DBL_EPSILON == 0x1p-52, "");
static_assert(M_PI == 0x1.921fb54442d18p1 && std::clamp(7, 0, 3) == 3 && CUDA_VERSION >= 11000, "");
constexpr float far = numeric_limits<float>::infinity();
static_assert(far > FLT_MAX && far == INFINITY, "");

__global__ void everything(float* x, double* y, std::uint32_t n, uint m) {
    assert(n < UINT32_MAX);
    x[0] = std::max(std::sqrt(x[0]), std::abs(x[1])) + min(n, m) + sqrt(x[2]);
    x[1] = NAN;
    x[2] = numeric_limits<float>::quiet_NaN();
    x[3] = -INFINITY;
    y[0] = numeric_limits<double>::infinity();
    y[1] = numeric_limits<double>::quiet_NaN();
    if (std::isnan(x[4])) std::printf("%u\n", n);
}
