#pragma once
#include <algorithm>
#include <cuda/std/utility>
#include <type_traits>
namespace std {
using ::cuda::std::pair; using ::cuda::std::make_pair; using ::cuda::std::integer_sequence;
using ::cuda::std::index_sequence; using ::cuda::std::make_integer_sequence; using ::cuda::std::make_index_sequence;
}
