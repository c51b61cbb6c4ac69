#pragma once

#include <encore/core/random.h>
#include <encore/core/tensor.h>

// Dropout keeps no mask: backward makes it again from the op's key. A probability is met to within
// 2^-16, and one of zero draws nothing.

namespace encore {

/// Zeroes each element with probability `p`, and divides the rest by `1 - p`.
Tensor dropout(const Tensor& x, double p);
Tensor dropout(const Tensor& x, double p, Generator& generator);

/// `residual + dropout(x, p)`, in one pass.
Tensor dropout_add(const Tensor& x, const Tensor& residual, double p);

}  // namespace encore
