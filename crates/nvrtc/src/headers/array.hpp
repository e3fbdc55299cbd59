#pragma once
#include <cuda/std/array>
#include <utility>
namespace std {
using ::cuda::std::array;
}
