#pragma once

#include <encore/core/tensor.h>
#include <encore/ops/operand.h>

namespace encore {

// Putting by index, into a copy of `x`. Indices are as for `gather`. Dtypes promote, and sums are
// made in a fixed order.

/// Along dimension 1, `result[i][index[i][j][k]][k] = source[i][j][k]`, and likewise along others.
/// Where an index repeats, the last one wins, though each gets the gradient, as in PyTorch.
Tensor scatter(const Tensor& x, int dim, const Tensor& index, const TensorOrNumber& source);
/// The same with `+=`.
Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const TensorOrNumber& source);
/// Adds `alpha` times position `i` of `source` to position `index[i]` of `x`, along `dim`.
Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source,
                 double alpha = 1);

}  // namespace encore
