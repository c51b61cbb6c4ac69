#pragma once

#include <concepts>
#include <cstdint>
#include <string>

namespace encore {

/// In order of promotion. `f64` exists for gradient checks, and not on CUDA.
enum class DType : uint8_t { boolean, u8, i32, i64, f16, bf16, f32, f64 };

constexpr bool is_floating(DType dtype) { return dtype >= DType::f16; }
constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

constexpr int64_t size_of(DType dtype) {
  if (dtype <= DType::u8) return 1;
  if (is_half(dtype)) return 2;
  return dtype == DType::i32 || dtype == DType::f32 ? 4 : 8;
}

/// The type of a result that mixes `a` and `b`. The two half types meet in `f32`.
constexpr DType promote(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return DType::f32;
  return a < b ? b : a;
}

/// The type in which values stored as `dtype` are computed: `i64`, `f32` or `f64`.
constexpr DType compute_type(DType dtype) {
  return is_floating(dtype) ? promote(dtype, DType::f32) : DType::i64;
}

std::string to_string(DType dtype);

/// The C++ types that can be copied to and from tensors.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, uint8_t> || std::same_as<T, int32_t> ||
    std::same_as<T, int64_t> || std::same_as<T, float> || std::same_as<T, double>;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::floating_point<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if constexpr (std::signed_integral<T>) return sizeof(T) == 4 ? DType::i32 : DType::i64;
  return std::same_as<T, bool> ? DType::boolean : DType::u8;
}

}  // namespace encore
