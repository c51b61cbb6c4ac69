#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include <encore/core/error.h>
#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/kernels/platform.cuh>

// Kernels learn dtypes at run time. All threads take the same branch, which costs little beside
// the access itself, and each kernel is compiled once.

namespace encore::internal::gpu {

/// A number as a `float` or an `int64_t`, by the rules of `MapArgs`.
template <class To, class From>
ENCORE_PORTABLE To convert(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    return truncate(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Neighbouring elements that move in 16-byte accesses.
constexpr int pack_size = 8;
struct alignas(16) Pack {
  float values[pack_size];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

/// Between two floats and the bits of two halves.
__device__ inline float2 widen(DType half, uint32_t pair) {
  const auto low = static_cast<uint16_t>(pair), high = static_cast<uint16_t>(pair >> 16);
  if (half == DType::bf16) {
    return {__bfloat162float(__nv_bfloat16_raw{low}), __bfloat162float(__nv_bfloat16_raw{high})};
  }
  return {__half2float(__half_raw{low}), __half2float(__half_raw{high})};
}
__device__ inline uint32_t narrow(DType half, float low, float high) {
  uint32_t bits = 0;
  if (half == DType::bf16) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    memcpy(&bits, &pair, sizeof bits);
  } else {
    const __half2_raw pair = __floats2half2_rn(low, high);
    memcpy(&bits, &pair, sizeof bits);
  }
  return bits;
}

/// Elements in global memory. An absent view gives an array that is false.
struct Array {
  void* data = nullptr;
  DType dtype = DType::f32;

  Array() = default;
  Array(const View& view) : data(view.data), dtype(view.dtype) {
    if (view && dtype == DType::f64) fail("CUDA has no f64 kernels: use f32, or the cpu device");
  }

  ENCORE_PORTABLE explicit operator bool() const { return data != nullptr; }

  template <class T>
  __device__ T& at(int64_t i) const {
    return global(static_cast<T*>(data) + i);
  }

  /// For float dtypes.
  __device__ float operator[](int64_t i) const {
    if (dtype == DType::f32) return at<float>(i);
    if (dtype == DType::bf16) return __bfloat162float(at<__nv_bfloat16>(i));
    return __half2float(at<__half>(i));
  }
  __device__ void set(int64_t i, float value) const {
    if (dtype == DType::f32) {
      at<float>(i) = value;
    } else if (dtype == DType::bf16) {
      at<__nv_bfloat16>(i) = __float2bfloat16_rn(value);
    } else {
      at<__half>(i) = __float2half_rn(value);
    }
  }
  /// For an optional array of floats.
  __device__ float value_or(int64_t i, float absent) const {
    return data != nullptr ? (*this)[i] : absent;
  }

  /// For any dtype.
  template <class T>
  __device__ T load(int64_t i) const {
    if (dtype >= DType::f16) return convert<T>((*this)[i]);
    if (dtype == DType::i64) return convert<T>(at<int64_t>(i));
    if (dtype == DType::i32) return convert<T>(at<int32_t>(i));
    return convert<T>(at<uint8_t>(i));
  }
  template <class T>
  __device__ void store(int64_t i, T value) const {
    if (dtype >= DType::f16) {
      set(i, convert<float>(value));
    } else if (dtype == DType::i64) {
      at<int64_t>(i) = convert<int64_t>(value);
    } else if (dtype == DType::i32) {
      at<int32_t>(i) = static_cast<int32_t>(convert<int64_t>(value));
    } else if (dtype == DType::u8) {
      at<uint8_t>(i) = static_cast<uint8_t>(convert<int64_t>(value));
    } else {
      at<uint8_t>(i) = value != T(0) ? 1 : 0;
    }
  }

  /// Whether the two functions below serve, at multiples of `pack_size`.
  bool holds_packs() const {
    return is_floating(dtype) && reinterpret_cast<uintptr_t>(data) % 16 == 0;
  }
  __device__ Pack load_pack(int64_t i) const {
    if (dtype == DType::f32) return at<Pack>(i >> 3);
    const uint4 bits = at<uint4>(i >> 3);
    const float2 a = widen(dtype, bits.x), b = widen(dtype, bits.y);
    const float2 c = widen(dtype, bits.z), d = widen(dtype, bits.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
  }
  __device__ void set_pack(int64_t i, const Pack& pack) const {
    const auto& v = pack.values;
    if (dtype == DType::f32) {
      at<Pack>(i >> 3) = pack;
    } else {
      at<uint4>(i >> 3) = uint4{narrow(dtype, v[0], v[1]), narrow(dtype, v[2], v[3]),
                                narrow(dtype, v[4], v[5]), narrow(dtype, v[6], v[7])};
    }
  }

  /// The values as they would be read back.
  __device__ Pack rounded(Pack pack) const {
    if (dtype == DType::f32) return pack;
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; j += 2) {
      const float2 pair = widen(dtype, narrow(dtype, pack[j], pack[j + 1]));
      pack[j] = pair.x;
      pack[j + 1] = pair.y;
    }
    return pack;
  }

  /// Up to `count` elements from `i`, and then `rest`. Where `is_packed`, they are a whole pack or
  /// nothing, and `load_pack` serves.
  __device__ Pack load_some(int64_t i, int64_t count, bool is_packed, float rest = 0) const {
    if (is_packed && count > 0) return load_pack(i);
    Pack pack;
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) pack[j] = j < count ? (*this)[i + j] : rest;
    return pack;
  }
  __device__ void set_some(int64_t i, int64_t count, bool is_packed, const Pack& pack) const {
    if (is_packed && count > 0) return set_pack(i, pack);
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) {
      if (j < count) set(i + j, pack[j]);
    }
  }
};

/// Whether rows of `columns` are whole packs in each of the arrays that is present.
inline bool are_packed(int64_t columns, std::initializer_list<Array> arrays) {
  return columns % pack_size == 0 &&
         std::ranges::all_of(arrays, [](const Array& x) { return !x || x.holds_packs(); });
}

}  // namespace encore::internal::gpu
