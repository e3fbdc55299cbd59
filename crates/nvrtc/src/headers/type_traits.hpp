#pragma once
#include <cuda/std/type_traits>
namespace std {
using ::cuda::std::integral_constant; using ::cuda::std::true_type; using ::cuda::std::false_type;
using ::cuda::std::declval; using ::cuda::std::is_same; using ::cuda::std::is_integral;
using ::cuda::std::is_floating_point; using ::cuda::std::is_arithmetic; using ::cuda::std::is_signed;
using ::cuda::std::is_unsigned; using ::cuda::std::is_pointer; using ::cuda::std::is_const;
using ::cuda::std::is_enum; using ::cuda::std::is_class; using ::cuda::std::is_void; using ::cuda::std::is_array;
using ::cuda::std::is_convertible; using ::cuda::std::is_base_of; using ::cuda::std::is_trivially_copyable;
using ::cuda::std::enable_if; using ::cuda::std::conditional; using ::cuda::std::decay;
using ::cuda::std::common_type; using ::cuda::std::remove_cv; using ::cuda::std::remove_const;
using ::cuda::std::remove_pointer; using ::cuda::std::remove_reference; using ::cuda::std::add_const;
using ::cuda::std::add_pointer; using ::cuda::std::make_signed; using ::cuda::std::make_unsigned;
using ::cuda::std::underlying_type; using ::cuda::std::enable_if_t; using ::cuda::std::conditional_t;
using ::cuda::std::decay_t; using ::cuda::std::common_type_t; using ::cuda::std::remove_cv_t;
using ::cuda::std::remove_const_t; using ::cuda::std::remove_pointer_t; using ::cuda::std::remove_reference_t;
using ::cuda::std::add_const_t; using ::cuda::std::add_pointer_t; using ::cuda::std::make_signed_t;
using ::cuda::std::make_unsigned_t; using ::cuda::std::underlying_type_t;
}
#if __cplusplus >= 201703L
namespace std {
using ::cuda::std::bool_constant; using ::cuda::std::void_t; using ::cuda::std::is_same_v;
using ::cuda::std::is_integral_v; using ::cuda::std::is_floating_point_v; using ::cuda::std::is_arithmetic_v;
using ::cuda::std::is_signed_v; using ::cuda::std::is_unsigned_v; using ::cuda::std::is_pointer_v;
using ::cuda::std::is_const_v; using ::cuda::std::is_enum_v; using ::cuda::std::is_class_v;
using ::cuda::std::is_void_v; using ::cuda::std::is_array_v; using ::cuda::std::is_convertible_v;
using ::cuda::std::is_base_of_v; using ::cuda::std::is_trivially_copyable_v;
}
#endif
