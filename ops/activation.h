#pragma once

#include <encore/core/tensor.h>

namespace encore {

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
/// The exact form, with erf.
Tensor gelu(const Tensor& x);
/// The tanh approximation, which transformers calls `gelu_new`.
Tensor gelu_tanh(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor softplus(const Tensor& x);
/// The first half of `dim` times the sigmoid of the second.
Tensor glu(const Tensor& x, int dim = -1);

/// A line that is all -inf gives zeros, where PyTorch gives NaN.
Tensor softmax(const Tensor& x, int dim = -1);
Tensor log_softmax(const Tensor& x, int dim = -1);

}  // namespace encore
