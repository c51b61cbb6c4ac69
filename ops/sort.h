#pragma once

#include <cstdint>

#include <encore/core/tensor.h>

namespace encore {

// Ordering along a dimension. Equal elements keep their order, and NaN is the greatest.

struct Sorted {
  /// Differentiable.
  Tensor values;
  /// i64: where each value was.
  Tensor indices;
};

Sorted sort(const Tensor& x, int dim = -1, bool descending = false);
Tensor argsort(const Tensor& x, int dim = -1, bool descending = false);
/// The `k` largest, or smallest, with the most extreme first.
Sorted topk(const Tensor& x, int64_t k, int dim = -1, bool largest = true);

}  // namespace encore
