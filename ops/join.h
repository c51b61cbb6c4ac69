#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include <encore/core/tensor.h>

// Joining tensors, and taking them apart into views.

namespace encore {

/// The other sizes must agree. Dtypes promote.
Tensor concat(const Tensors& parts, int dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const Tensors& parts, int dim = 0);
Tensor pad(const Tensor& x, int dim, int64_t before, int64_t after, double value = 0);

/// What stands beyond the ends of `1 2 3`.
enum class PadMode {
  reflect,    // 3 2 | 1 2 3 | 2 1
  replicate,  // 1 1 | 1 2 3 | 3 3
  circular,   // 2 3 | 1 2 3 | 1 2
};
Tensor pad(const Tensor& x, int dim, int64_t before, int64_t after, PadMode mode);

/// Parts of these sizes, which must add up to the dimension's.
Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, int dim = 0);
inline Tensors split(const Tensor& x, std::initializer_list<int64_t> sizes, int dim = 0) {
  return split(x, std::vector(sizes), dim);
}
/// Parts of one size, of which the last may be smaller.
Tensors split(const Tensor& x, int64_t size, int dim = 0);
/// At most `count` parts of one size, of which the last may be smaller.
Tensors chunk(const Tensor& x, int64_t count, int dim = 0);
/// Each position of `dim`, which is removed.
Tensors unbind(const Tensor& x, int dim = 0);

}  // namespace encore
