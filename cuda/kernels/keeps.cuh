#pragma once

#include <encore/core/internal/philox.h>
#include <encore/cuda/kernels/platform.cuh>

// Dropout's mask as a bit for each element. It is the mask of `philox.h`, in the GPU's own
// instructions: from that text, nvcc makes 64-bit arithmetic and a comparison for each element.

namespace encore::internal::gpu {

/// Where `draw_keeps` puts an element's bit: the even ones fill the low half of the word.
ENCORE_INLINE constexpr int keep_bit(int element) { return element % 2 * 16 + element / 2; }

/// Whether dropout keeps each element of up to four blocks. The threshold must not be zero.
template <int Blocks>
ENCORE_INLINE uint32_t draw_keeps(const DropoutMask& mask, uint64_t first_block) {
  constexpr int odd = bits_a ^ bits_b ^ bits_c;
  constexpr int most = (bits_a & bits_b) | (bits_a & bits_c) | (bits_b & bits_c);
  constexpr int a_where_c = (bits_a & bits_c) | (bits_b & ~bits_c);
  constexpr uint32_t tops = 0x80008000;
  // Both halves of a word are compared at once. This carries into the top of a half whose lower
  // 15 bits reach the threshold's. A low threshold needs that or the half's own top, a high one
  // both.
  const uint32_t raise = (-mask.threshold & 0x7FFF) * 0x10001;
  const uint32_t either = mask.threshold <= 0x8000 ? ~0U : 0;
  uint32_t keeps = 0;
  ENCORE_UNROLL
  for (int i = 0; i < Blocks; ++i) {
    const uint2 block = words_of(first_block + i), offset = words_of(mask.key.offset);
    uint2 key = words_of(mask.key.seed);
    RandomBits bits{block.x, block.y, offset.x, offset.y};
    ENCORE_UNROLL
    for (int round = 0; round < philox_rounds; ++round) {
      const uint2 p = words_of(wide_product(bits.x, philox_multiplier_x));
      const uint2 q = words_of(wide_product(bits.z, philox_multiplier_z));
      bits = {bitwise<odd>(q.y, bits.y, key.x), q.x, bitwise<odd>(p.y, bits.w, key.y), p.x};
      key = {key.x + philox_step_low, key.y + philox_step_high};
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

}  // namespace encore::internal::gpu
