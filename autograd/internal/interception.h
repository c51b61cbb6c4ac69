#pragma once

#include <encore/autograd/op.h>

// How the layers above take part in `apply_op`. A thread's `ThreadState` points at these.

namespace encore::internal {

/// Autocast.
class InputCaster {
 public:
  virtual ~InputCaster() = default;
  /// Replaces inputs with casts of them, which are ops of their own.
  virtual void cast_inputs(const Op& op, Tensors& inputs) const = 0;
};

/// Sees each op of a forward pass, with the inputs that it really got.
class ForwardTap {
 public:
  virtual ~ForwardTap() = default;
  virtual void on_op(const Op& op, const Tensors& inputs, const Tensors& outputs) = 0;
};

/// The library's own cast, whose backward takes a gradient in its input's dtype too.
class PlainCast : public Op {
 public:
  Kind kind() const final { return Kind::cast; }
};

/// For `DetectAnomaly`. Throws if `value`, which `op` gave as its `role`, is not all finite.
void check_finite(const Op& op, std::string_view role, size_t index, const Tensor& value);

}  // namespace encore::internal
