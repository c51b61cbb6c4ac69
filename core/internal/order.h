#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <encore/core/internal/portable.h>

namespace encore::internal {

/// An integer that rises through the order of `SortArgs`. The two zeros are equal, as all NaNs are.
template <class T>
ENCORE_PORTABLE int64_t sort_key(T value, bool descending) {
  int64_t key = INT64_MAX;
  if constexpr (std::is_integral_v<T>) {
    key = value;
  } else if (!std::isnan(value)) {
    std::conditional_t<sizeof(T) == 4, int32_t, int64_t> bits = 0;
    const T size = value < 0 ? -value : value == 0 ? 0 : value;
    memcpy(&bits, &size, sizeof bits);
    key = value < 0 ? -bits : bits;
  }
  return descending ? ~key : key;
}

}  // namespace encore::internal
