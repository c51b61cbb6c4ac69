#pragma once

#include <array>
#include <initializer_list>
#include <string_view>

#include <encore/autograd/op.h>
#include <encore/core/internal/formulas.h>
#include <encore/ops/operand.h>

// An element-wise op is a rule: a formula, and a formula for each gradient. What backward reads
// follows from the rule.

namespace encore::internal::elementwise {

using Runs = AutocastRule::Runs;

/// What a gradient's formula may be given: the op's operands, its result, the result's gradient,
/// or a constant.
enum Source { first, second, third, result, upstream, zero, minus_one, unused };

struct Gradient {
  Formula formula = Formula::copy;
  Source a = zero, b = unused, c = unused, d = unused;
};

enum class Gives {
  same,        // the operands' common dtype
  floats,      // the same, but f32 for integers
  like_first,  // the first operand's dtype
  booleans,    // and no gradient
  choice,      // the common dtype of all but the first operand, which is a condition
};

struct Rule {
  std::string_view name;
  Formula formula;
  Gives gives;
  /// One for each operand. The default is zero.
  std::array<Gradient, 3> gradients{};
  Runs autocast = Runs::promoted;
};

/// A `TensorOrNumber` that copies no handle, for the length of one call.
struct Argument {
  Argument(const Tensor& x) : tensor(&x), dtype(x.dtype()) {}
  Argument(const TensorOrNumber& x) : tensor(&x.tensor), number(x.number), dtype(x.dtype) {}

  const Tensor* tensor;
  double number = 0;
  DType dtype;
};

/// Broadcasts the operands, at least one of which must be a tensor.
Tensor apply(const Rule& rule, std::initializer_list<Argument> operands);

}  // namespace encore::internal::elementwise
