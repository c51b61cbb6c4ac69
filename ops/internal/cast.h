#pragma once

#include <encore/ops/autocast.h>

namespace encore::internal {

/// `x.to(dtype)`. The result of a weight's cast counts in `MemoryStats::weight_cast_bytes`.
Tensor cast(const Tensor& x, DType dtype, bool is_weight);

/// For a guard around a formula of several ops that needs f32: an island, if autocast is on at all.
inline std::optional<DType> island_if_autocast() {
  return autocast_dtype() ? std::optional(DType::f32) : std::nullopt;
}

}  // namespace encore::internal
