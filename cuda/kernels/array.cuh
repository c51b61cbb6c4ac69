#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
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
struct Pack {
  float values[pack_size];
};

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
    if (dtype == DType::f32) {
      const float4 low = at<float4>(i >> 2), high = at<float4>((i >> 2) + 1);
      return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    const uint4 bits = at<uint4>(i >> 3);
    const float2 a = widen(bits.x), b = widen(bits.y), c = widen(bits.z), d = widen(bits.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
  }
  __device__ void set_pack(int64_t i, const Pack& pack) const {
    const auto& v = pack.values;
    if (dtype == DType::f32) {
      at<float4>(i >> 2) = float4{v[0], v[1], v[2], v[3]};
      at<float4>((i >> 2) + 1) = float4{v[4], v[5], v[6], v[7]};
    } else {
      at<uint4>(i >> 3) =
          uint4{narrow(v[0], v[1]), narrow(v[2], v[3]), narrow(v[4], v[5]), narrow(v[6], v[7])};
    }
  }

 private:
  __device__ float2 widen(uint32_t pair) const {
    const auto low = static_cast<uint16_t>(pair), high = static_cast<uint16_t>(pair >> 16);
    if (dtype == DType::bf16) {
      return {__bfloat162float(__nv_bfloat16_raw{low}), __bfloat162float(__nv_bfloat16_raw{high})};
    }
    return {__half2float(__half_raw{low}), __half2float(__half_raw{high})};
  }
  __device__ uint32_t narrow(float low, float high) const {
    if (dtype == DType::bf16) {
      const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
      return pair.x | uint32_t{pair.y} << 16;
    }
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
  }
};

}  // namespace encore::internal::gpu
