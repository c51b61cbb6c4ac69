#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include <encore/core/internal/philox.h>

// What every device's `choose` kernel shares, so that a seed draws the same tokens on all of them.

namespace encore::internal {

/// Standard Gumbel noise for one column of a row of `columns`. Each row starts a new block.
ENCORE_PORTABLE float gumbel_value(RandomKey key, int64_t row, int64_t column, int64_t columns) {
  const auto block = static_cast<uint64_t>(row * ceil_div(columns, 4) + column / 4);
  const uint32_t bits = word(philox(key, block), static_cast<int>(column % 4));
  return -logf(-logf((static_cast<float>(bits >> 9) + 0.5F) * 0x1p-23F));
}

/// Numbers the floats in rising order.
ENCORE_PORTABLE float nth_float(uint32_t n) {
  const uint32_t bits = n >= 0x80000000U ? n - 0x80000000U : ~n;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/// The highest float that `keeps_enough`, or else -inf. Bisection finds it in 32 passes over a row,
/// with no sorting and no working space.
template <class Predicate>
ENCORE_PORTABLE float highest_threshold(const Predicate& keeps_enough) {
  uint32_t low = 0x007FFFFFU;   // -inf
  uint32_t high = 0xFF800000U;  // +inf
  while (low < high) {
    const uint32_t middle = high - (high - low) / 2;
    if (keeps_enough(nth_float(middle))) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return nth_float(low);
}

}  // namespace encore::internal
