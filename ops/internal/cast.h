#pragma once

#include <encore/ops/autocast.h>

namespace encore::internal {

/// `x.to(dtype)`. The result of a weight's cast counts in `MemoryStats::weight_cast_bytes`.
Tensor cast(const Tensor& x, DType dtype, bool is_weight);

/// For a guard around a formula of several ops that needs f32: an island, if autocast is on at all.
inline std::optional<DType> island_if_autocast() {
  return autocast_dtype() ? std::optional(DType::f32) : std::nullopt;
}

/// Runs a formula of several ops in f32, so that a half result is rounded only at the end. Under
/// autocast it stays f32.
Tensor rounded_once(const Tensor& x, const auto& formula) {
  const bool narrows = is_half(x.dtype()) && !autocast_dtype();
  const Autocast precise(island_if_autocast());
  const Tensor result = formula(x.to(promote(x.dtype(), DType::f32)));
  return narrows ? result.to(x.dtype()) : result;
}

}  // namespace encore::internal
