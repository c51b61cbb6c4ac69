#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <encore/core/internal/kernel_args.h>
#include <encore/core/tensor.h>

// What generation runs at each step. Nothing here is recorded or cast, and no index is checked.
// `kernel_args.h` has the contracts.

namespace encore::internal {

struct CacheView {
  /// [slots, heads, capacity, size], dense.
  Tensor keys, values;
  /// [rows, keys] and, optionally, [rows]; i64.
  Tensor slots, lengths{};
};

/// `q` is [rows, heads, size], as the result is. `bias` is optional: [heads, keys].
Tensor cached_attention(const Tensor& q, const CacheView& cache, const Tensor& bias, double scale);

/// The [rows, count, 3] choices from `scores` [rows, n]: column, score and rank.
Tensor choose(const Tensor& scores, int64_t count,
              const std::optional<ChooseArgs::Sampling>& sampling = {});

/// Adds `value` in place to the listed columns of each row of `x` [rows, n], which is dense f32.
void add_at(const Tensor& x, const std::vector<std::vector<int64_t>>& columns, float value);

}  // namespace encore::internal
