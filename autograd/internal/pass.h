#pragma once

#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// The sums that a pass adds gradients to, for `BackwardArgs::add_in_place`.
class GradientTotals {
 public:
  virtual bool add_in_place(const Edge& edge, const std::function<void(const Tensor&)>& add) = 0;
  /// Adds `parts` [ids, width] to the rows that `ids` name, of a table that is input 0, without a
  /// dense gradient. False if it must have one. A negative id names no row.
  static bool add_to_rows(const BackwardArgs& args,
                          const std::function<std::vector<int64_t>()>& ids, const Tensor& parts) {
    return args.totals_.add_rows(args.node_.inputs[0], ids, parts);
  }
  /// If `edge` alone reads a cast from f32 to a half, and nothing else sees the gradient of that,
  /// the cast's own input. Else `edge`.
  virtual const Edge& behind_cast(const Edge& edge) const = 0;

 protected:
  ~GradientTotals() = default;
  virtual bool add_rows(const Edge& edge, const std::function<std::vector<int64_t>()>& ids,
                        const Tensor& parts) = 0;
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
