#pragma once

#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// The sums that a pass adds gradients to, for `BackwardArgs::add_in_place`.
class GradientTotals {
 public:
  virtual bool add_in_place(const Edge& edge, const std::function<void(const Tensor&)>& add) = 0;

 protected:
  ~GradientTotals() = default;
};

/// Runs one backward pass from `roots`, whose gradients are `seeds`. With `targets` it returns
/// their gradients, and runs only the nodes on the way to them. Without, it adds to the gradient of
/// every leaf that it reaches.
Tensors run_backward(const Tensors& roots, Tensors seeds, const Tensors* targets, bool retain_tape);

}  // namespace encore::internal
