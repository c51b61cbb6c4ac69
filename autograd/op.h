#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/core/tensor.h>

namespace encore {

namespace internal {
class GradientTotals;
class Node;
}  // namespace internal

/// For each input of an op, whether it needs a gradient.
class Needs {
 public:
  size_t size() const { return flags_.size(); }
  /// False beyond the inputs.
  bool operator[](size_t input) const { return input < size() && flags_[input] != 0; }
  /// How many of the first `inputs` need one.
  int64_t count(size_t inputs = SIZE_MAX) const {
    return std::count(flags_.data(), flags_.data() + std::min(inputs, size()), 1);
  }
  void push_back(bool needed) { flags_.push_back(needed ? 1 : 0); }

 private:
  std::string flags_;  // which holds a few without an allocation
};

/// The inputs and outputs whose values an op's backward reads. The tape keeps or rebuilds only
/// these.
class Reads {
 public:
  static Reads everything() {
    Reads reads;
    reads.inputs_ = reads.outputs_ = ~uint64_t{0};
    return reads;
  }
  Reads& input(size_t index, bool read = true) {
    inputs_ |= read ? bit(index) : 0;
    return *this;
  }
  Reads& output(size_t index, bool read = true) {
    outputs_ |= read ? bit(index) : 0;
    return *this;
  }
  bool has_input(size_t index) const { return (inputs_ & bit(index)) != 0; }
  bool has_output(size_t index) const { return (outputs_ & bit(index)) != 0; }

 private:
  static uint64_t bit(size_t index) { return uint64_t{1} << std::min<size_t>(index, 63); }

  uint64_t inputs_ = 0, outputs_ = 0;
};

/// What an op's backward is given.
class BackwardArgs {
 public:
  /// The gradient of an output, with any strides. Zeros if the loss does not depend on it.
  Tensor grad(size_t output = 0) const;
  bool needs(size_t input) const { return needs_[input]; }
  size_t input_count() const { return needs_.size(); }

  /// An error unless the op's `reads` names the value. An absent input is undefined.
  const Tensor& input(size_t index) const;
  const Tensor& output(size_t index = 0) const;

  /// These are known whether or not the input is read.
  const Shape& shape(size_t input) const;
  DType dtype(size_t input) const;
  Device device(size_t input) const;

  /// Spares a pass. It is f32 for an input that was cast from f32 to a half for this op alone, and
  /// else the input's dtype. A gradient in either is accepted.
  DType grad_dtype(size_t input) const;

  /// Spares a buffer. If the input already has a total that this gradient would be added to, dense
  /// and of `dtype`, calls `add` to do that in place and returns true. The op then leaves that
  /// gradient undefined.
  bool add_in_place(size_t input, DType dtype, const std::function<void(const Tensor&)>& add) const;

 private:
  friend class internal::GradientTotals;
  BackwardArgs(internal::GradientTotals& totals, const internal::Node& node, const Needs& needs,
               std::span<const Tensor> grads, std::span<const Tensor> values)
      : totals_(totals), node_(node), needs_(needs), grads_(grads), values_(values) {}

  internal::GradientTotals& totals_;
  const internal::Node& node_;
  const Needs& needs_;
  /// The values are the inputs and then the outputs.
  std::span<const Tensor> grads_, values_;
};

/// The type that an `Autocast` guard gives an op's float inputs, f64 aside, before its forward.
struct AutocastRule {
  enum class Runs {
    promoted,  // as its inputs are; an f32 island casts them up
    low,       // in the guard's half type
    fp32,      // in f32
    narrow,    // in the half type if any input has it, so that a residual stream stays half
    as_given,  // as its inputs are, even in an island, since it computes nothing
  };

  Runs runs = Runs::promoted;
  /// Inputs from this one on are weights, whose casts count in `MemoryStats::weight_cast_bytes`.
  size_t first_weight = SIZE_MAX;
  /// Inputs from this one on are never cast down.
  size_t first_kept = SIZE_MAX;
};

/// A differentiable function, the library's or a user's.
///
/// An op is a pure function of its inputs and its own fields: it holds no tensors, and changes and
/// reads no other state. That makes its node a recipe for its outputs, so the tape may drop them
/// and call `forward` again. `forward` and `backward` run with grad mode off and may use any op.
class Op {
 public:
  /// What the tape and its rules may assume beyond the FLOPs.
  enum class Kind {
    general,
    norm,  // normalises input 0; a region keeps that input in place of the result
    cast,  // converts its one input to another dtype
  };

  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  /// An absent optional input is undefined. Only float outputs are differentiable.
  virtual Tensors forward(const Tensors& inputs) const = 0;
  /// A gradient for each input, in its shape. Leave one undefined if it is zero or not needed.
  virtual Tensors backward(const BackwardArgs& args) const = 0;

  /// Fewer needs must not give more reads.
  virtual Reads reads(const Needs& /*needs*/) const { return Reads::everything(); }
  /// Of the products in `forward`, at 2 per multiply-add. The `cheap` policy redoes only ops with
  /// none. If it is zero, those of the ops that `forward` and `backward` call are counted.
  virtual int64_t flops(const Tensors& /*inputs*/) const { return 0; }
  /// Asked if `flops` is not zero. By default the op is a product of inputs 0 and 1, and each of
  /// their gradients is one more.
  virtual int64_t backward_flops(int64_t forward_flops, const Needs& needs) const;
  virtual Kind kind() const { return Kind::general; }
  virtual AutocastRule autocast_rule() const { return {}; }
  /// Outputs from this one on are only for backward's use. They may be infinite without anomaly.
  virtual size_t first_private_output() const { return SIZE_MAX; }
};

/// Runs an op, and records it if grad mode is on and an input needs a gradient.
Tensors apply_op(std::unique_ptr<const Op> op, const Tensors& inputs);

template <std::derived_from<Op> O>
Tensors apply_op(O op, const Tensors& inputs) {
  return apply_op(std::make_unique<const O>(std::move(op)), inputs);
}

}  // namespace encore
