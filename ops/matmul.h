#pragma once

#include <encore/core/tensor.h>

namespace encore {

/// The product over the last two dimensions; the others broadcast. A vector counts as a row on the
/// left and a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `x · weightᵀ + bias`, for `x` [..., in], `weight` [out, in] and an optional `bias` [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace encore
