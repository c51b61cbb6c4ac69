#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

// The float formats and rounding modes that C++ lacks. None of this is shared with the library, so
// that a mistake there cannot cancel out.

namespace encore::cuda_ptx {

/// Rounding to odd keeps a later rounding to a narrower type exact.
enum class Round { down, up, to_zero, to_odd };

/// `a * b + c` with one rounding.
template <Round Mode>
float fused(float a, float b, float c) {
  const double product = double{a} * b, sum = product + c, part = sum - product;
  const double lost = (product - (sum - part)) + (c - part);
  const auto nearest = static_cast<float>(sum);
  const double excess = (nearest - sum) - lost;
  const bool is_negative = std::signbit(nearest);
  const bool is_beyond = is_negative ? excess < 0 : excess > 0, is_inexact = std::abs(excess) > 0;
  const uint32_t truncated = std::bit_cast<uint32_t>(nearest) - uint32_t{is_beyond};
  if (Mode == Round::to_odd) return std::bit_cast<float>(truncated | uint32_t{is_inexact});
  const bool goes_out = Mode != Round::to_zero && is_negative == (Mode == Round::down);
  return std::bit_cast<float>(truncated + uint32_t{goes_out && is_inexact});
}

/// For `.ftz`: a subnormal becomes a zero of its sign.
inline float flushed(float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }

/// Both half types round to nearest, ties to even, and have this one NaN as a result.
constexpr uint16_t half_nan = 0x7FFF;

struct Bf16 {
  static constexpr const char* suffix = ".bf16";

  static float widen(uint32_t bits) { return std::bit_cast<float>(bits << 16); }
  static uint16_t narrow(float x) {
    const auto bits = std::bit_cast<uint32_t>(x);
    return std::isnan(x) ? half_nan
                         : static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
};

struct F16 {
  static constexpr const char* suffix = ".f16";

  static float widen(uint32_t bits) {
    const uint32_t magnitude = (bits & 0x7FFF) << 13;
    const auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
    const uint32_t special = (bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
    return std::bit_cast<float>(finite | special | (bits & 0x8000) << 16);
  }
  static uint16_t narrow(float x) {
    if (std::isnan(x)) return half_nan;
    const float size = std::abs(x);
    const auto bits = std::bit_cast<uint32_t>(size);
    uint32_t half = (bits - (112U << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    // The floats just above one half are as far apart as f16's subnormals.
    if (size < 0x1p-14F) half = std::bit_cast<uint32_t>(size + 0.5F) & 0x7FF;
    if (size >= 65520) half = 0x7C00;
    return static_cast<uint16_t>(half | (std::signbit(x) ? 0x8000 : 0));
  }
};

template <class Half>
uint32_t narrow_pair(float low, float high) {
  return uint32_t{Half::narrow(high)} << 16 | Half::narrow(low);
}

}  // namespace encore::cuda_ptx
