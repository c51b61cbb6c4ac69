#pragma once

#include <encore/core/tensor.h>

namespace encore::nn {

/// The Euclidean norm of all the parameters' gradients together. It waits for the device. It is not
/// finite if any gradient is not.
double grad_norm(const Tensors& parameters);

/// Scales the gradients in place so that their norm is at most `limit`, and returns the norm that
/// they had. If that is not finite, they are left as they are.
double clip_grad_norm(const Tensors& parameters, double limit);

/// Multiplies the gradients in place.
void scale_grads(const Tensors& parameters, double factor);

}  // namespace encore::nn
