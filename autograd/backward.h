#pragma once

#include <encore/core/tensor.h>

namespace encore {

struct BackwardOptions {
  /// The gradient of the output. Needed unless the output has one element.
  Tensor seed{};
  /// Keeps the tape for another pass. Otherwise it is freed as the pass goes.
  bool retain_tape = false;
};

/// Adds the gradient of `output` to `grad()` of every leaf that needs one. Gradients are first
/// order only. A pass that throws has used up its tape.
void backward(const Tensor& output, const BackwardOptions& options = {});

/// The gradients of `output` with respect to `inputs`, which need not be leaves. No leaf's `grad()`
/// changes. An input on which the output does not depend gets an undefined tensor.
Tensors grad(const Tensor& output, const Tensors& inputs, const BackwardOptions& options = {});

}  // namespace encore
