#pragma once

#include <encore/core/tensor.h>

namespace encore::internal {

/// Runs one backward pass from `roots`, whose gradients are `seeds`. With `targets` it returns
/// their gradients, and runs only the nodes on the way to them. Without, it adds to the gradient of
/// every leaf that it reaches.
Tensors run_backward(const Tensors& roots, Tensors seeds, const Tensors* targets, bool retain_tape);

}  // namespace encore::internal
