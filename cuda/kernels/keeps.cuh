#pragma once

#include <encore/core/internal/philox.h>
#include <encore/cuda/kernels/platform.cuh>

// Dropout's mask as a bit for each element. It is the mask of `philox.h`, in the GPU's own
// instructions: from that text, nvcc makes 64-bit arithmetic and a comparison for each element.

namespace encore::internal::gpu {

/// Where `Keeps::draw` puts an element's bit: the even ones fill the low half of the word.
ENCORE_INLINE constexpr int keep_bit(int element) { return element % 2 * 16 + element / 2; }

/// What is the same for every block of a mask. As a kernel's arguments, it takes no registers.
struct alignas(16) Keeps {
  uint2 round_keys[philox_rounds]{};
  /// Both halves of a word are compared at once. `raise` carries into the top of a half whose lower
  /// 15 bits reach the threshold's. A low threshold needs `either` that or the half's own top.
  uint32_t raise = 0, either = 0;
  /// The first round's product of the key's offset.
  uint2 offset_product{};

  Keeps() = default;
  explicit Keeps(const DropoutMask& mask)
      : raise((-mask.threshold & 0x7FFF) * 0x10001), either(mask.threshold <= 0x8000 ? ~0U : 0) {
    const auto words = [](uint64_t x) {
      return uint2{static_cast<uint32_t>(x), static_cast<uint32_t>(x >> 32)};
    };
    const uint2 seed = words(mask.key.seed), offset = words(mask.key.offset);
    for (uint32_t round = 0; round < philox_rounds; ++round)
      round_keys[round] = {seed.x + round * philox_step_low, seed.y + round * philox_step_high};
    round_keys[0].y ^= offset.y;
    offset_product = words(uint64_t{offset.x} * philox_multiplier_z);
  }

  /// Whether dropout keeps each element of up to four blocks. The threshold must not be zero.
  template <int Blocks>
  ENCORE_INLINE uint32_t draw(uint64_t first_block) const {
    constexpr int odd = bits_a ^ bits_b ^ bits_c;
    constexpr int most = (bits_a & bits_b) | (bits_a & bits_c) | (bits_b & bits_c);
    constexpr int a_where_c = (bits_a & bits_c) | (bits_b & ~bits_c);
    constexpr uint32_t tops = 0x80008000;
    uint32_t keeps = 0;
    ENCORE_UNROLL
    for (int i = 0; i < Blocks; ++i) {
      const uint2 block = words_of(first_block + i);
      RandomBits bits{block.x, block.y, 0, 0};
      ENCORE_UNROLL
      for (int round = 0; round < philox_rounds; ++round) {
        const uint2 key = round_keys[round],
                    p = words_of(wide_product(bits.x, philox_multiplier_x));
        const uint2 q =
            round == 0 ? offset_product : words_of(wide_product(bits.z, philox_multiplier_z));
        bits = {bitwise<odd>(q.y, bits.y, key.x), q.x, bitwise<odd>(p.y, bits.w, key.y), p.x};
      }
      ENCORE_UNROLL
      for (int j = 0; j < dropout_lanes / 2; ++j) {
        const uint32_t pair = word(bits, j);
        const uint32_t kept = bitwise<most>(pair, (pair & ~tops) + raise, either);
        keeps = bitwise<a_where_c>(kept, keeps >> 1, tops);
      }
    }
    return keeps >> (16 - Blocks * dropout_lanes / 2);
  }
};

}  // namespace encore::internal::gpu
