#pragma once

#include <cmath>
#include <cstdint>

#include <encore/core/internal/portable.h>
#include <encore/core/random_key.h>

// Philox 4x32-10 (Salmon et al., 2011), and how every device turns its bits into values.

namespace encore::internal {

struct RandomBits {
  uint32_t x, y, z, w;
};

constexpr uint32_t philox_multiplier_x = 0xD2511F53, philox_multiplier_z = 0xCD9E8D57;
constexpr uint32_t philox_step_low = 0x9E3779B9, philox_step_high = 0xBB67AE85;
constexpr int philox_rounds = 10;

/// The `block`th 128 bits of a key's stream: the counter is (block, offset) and the key the seed.
ENCORE_PORTABLE RandomBits philox(RandomKey key, uint64_t block) {
  RandomBits bits{static_cast<uint32_t>(block), static_cast<uint32_t>(block >> 32),
                  static_cast<uint32_t>(key.offset), static_cast<uint32_t>(key.offset >> 32)};
  auto low = static_cast<uint32_t>(key.seed);
  auto high = static_cast<uint32_t>(key.seed >> 32);
  for (int round = 0; round < philox_rounds; ++round) {
    const uint64_t p = uint64_t{philox_multiplier_x} * bits.x;
    const uint64_t q = uint64_t{philox_multiplier_z} * bits.z;
    bits = {static_cast<uint32_t>(q >> 32) ^ bits.y ^ low, static_cast<uint32_t>(q),
            static_cast<uint32_t>(p >> 32) ^ bits.w ^ high, static_cast<uint32_t>(p)};
    low += philox_step_low;
    high += philox_step_high;
  }
  return bits;
}

ENCORE_PORTABLE uint32_t word(const RandomBits& bits, int index) {
  if (index < 2) return index == 0 ? bits.x : bits.y;
  return index == 2 ? bits.z : bits.w;
}

/// Element `i` of a tensor is `lane = i % 4` of block `i / 4`. In [0, 1).
ENCORE_PORTABLE float uniform_value(const RandomBits& bits, int lane) {
  return static_cast<float>(word(bits, lane) >> 8) * 0x1p-24F;
}

/// Numbered as `uniform_value`; Box-Muller on lanes (0, 1) and (2, 3).
ENCORE_PORTABLE float normal_value(const RandomBits& bits, int lane) {
  const float radius = sqrtf(-2.0F * logf(1.0F - uniform_value(bits, lane & 2)));
  const float angle = 6.2831853F * uniform_value(bits, lane | 1);
  return radius * ((lane & 1) == 0 ? cosf(angle) : sinf(angle));
}

/// Element `i` takes all of block `i`. In [0, range).
ENCORE_PORTABLE int64_t integer_value(const RandomBits& bits, uint64_t range) {
  return static_cast<int64_t>(((uint64_t{bits.x} << 32) | bits.y) % range);
}

/// A dropout mask, never stored. Each element has 16 bits, so a block serves 8 neighbours in a
/// row (the last dimension), and each row starts a new block.
struct DropoutMask {
  RandomKey key;
  /// An element is kept if its bits are at least this. Zero keeps all.
  uint32_t threshold = 0;
  /// What kept elements are multiplied by.
  double scale = 1;
};

constexpr int dropout_lanes = 8;

ENCORE_PORTABLE uint64_t dropout_block(int64_t row, int64_t column, int64_t columns) {
  return static_cast<uint64_t>(row * ceil_div(columns, dropout_lanes) + column / dropout_lanes);
}

/// `lane` is `column % dropout_lanes`.
ENCORE_PORTABLE bool dropout_keeps(const RandomBits& bits, int lane, uint32_t threshold) {
  return ((word(bits, lane / 2) >> (16 * (lane % 2))) & 0xFFFFU) >= threshold;
}

}  // namespace encore::internal
