#pragma once

#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// The sums that a pass adds gradients to, for `BackwardArgs::add_in_place`.
class GradientTotals {
 public:
  virtual bool add_in_place(const Edge& edge, const std::function<void(const Tensor&)>& add) = 0;
  /// If `edge` alone reads a cast from f32 to a half, and nothing else sees the gradient of that,
  /// the cast's own input. Else `edge`.
  virtual const Edge& behind_cast(const Edge& edge) const = 0;

 protected:
  ~GradientTotals() = default;
  BackwardArgs arguments(const Node& node, const Needs& needs, std::span<const Tensor> grads,
                         std::span<const Tensor> values) {
    return {*this, node, needs, grads, values};
  }
};

/// Runs one backward pass from `root`, whose gradient is `seed`. With `targets` it returns
/// their gradients, and runs only the nodes on the way to them. Without, it adds to the gradient of
/// every leaf that it reaches.
Tensors run_backward(const Edge& root, Tensor seed, const Tensors* targets, bool retain_tape);

}  // namespace encore::internal
