#pragma once

#include <cstdint>
#include <limits>

#include <encore/core/tensor.h>

// Ops that give another view of a tensor's storage. A negative dimension or position counts from
// the end.

namespace encore {

/// One size may be -1, for what is left. Copies only if the strides leave no other way.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Merges dimensions `first` to `last`, both included.
Tensor flatten(const Tensor& x, int first = 0, int last = -1);
/// Removes a dimension of size 1.
Tensor squeeze(const Tensor& x, int dim);
Tensor unsqueeze(const Tensor& x, int dim);
Tensor transpose(const Tensor& x, int first = -2, int second = -1);
/// Dimension `i` of the result is dimension `order[i]` of `x`.
Tensor permute(const Tensor& x, const Shape& order);
/// Broadcasts without copying. A size of -1 stays as it is.
Tensor expand(const Tensor& x, const Shape& shape);

/// Python's `x[start:end:step]` along `dim`, with a positive step.
Tensor slice(const Tensor& x, int dim, int64_t start,
             int64_t end = std::numeric_limits<int64_t>::max(), int64_t step = 1);
/// One position of `dim`, which is removed.
Tensor select(const Tensor& x, int dim, int64_t index);

/// A dense copy, through which gradients pass.
Tensor clone(const Tensor& x);
/// `x` if it is dense, or else its clone.
Tensor contiguous(const Tensor& x);

}  // namespace encore
