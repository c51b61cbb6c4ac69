#pragma once

#include <encore/core/tensor.h>
#include <encore/ops/reduce.h>

namespace encore {

// Lengths and angles of vectors. Where a length is zero, gradients are finite.

/// The p-norm over `dims`. `p` may be 0, which counts the elements that are not zero, or infinite.
Tensor norm(const Tensor& x, double p = 2, const Dims& dims = {}, bool keep = false);
/// `x / max(its norm, epsilon)`. As in PyTorch, the default is dimension 1, and not the last.
Tensor normalize(const Tensor& x, double p = 2, int dim = 1, double epsilon = 1e-12);
/// `a` and `b` broadcast, and `dim` is one of that shape.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int dim = 1, double epsilon = 1e-8);

}  // namespace encore
