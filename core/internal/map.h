#pragma once

#include <initializer_list>

#include <encore/core/internal/formulas.h>
#include <encore/core/tensor.h>

// Element-wise work and copies, below the tape: nothing here is recorded or checked.

namespace encore::internal {

/// A tensor or a number, for the length of one call.
struct Operand {
  Operand(const Tensor& value) : tensor(&value) {}
  Operand(double value) : constant(value) {}

  const Tensor* tensor = nullptr;
  double constant = 0;
};
using Operands = std::initializer_list<Operand>;

/// Writes `formula(operands...)` to `out`, to whose shape the operands broadcast.
void map_into(const Tensor& out, Formula formula, Operands operands, DType compute);
/// The same, computing in the type that holds `out` and every operand.
void map_into(const Tensor& out, Formula formula, Operands operands);
/// The same into a new tensor with the shape and dtype of `like`.
Tensor map_like(const Tensor& like, Formula formula, Operands operands);

/// A new dense tensor with `x`'s values.
Tensor copy_as(const Tensor& x, DType dtype);
/// `x` if it is dense and has that dtype, or else a copy that is. Undefined stays undefined.
Tensor dense(const Tensor& x, DType dtype);
Tensor dense(const Tensor& x);
/// A new dense tensor on another device.
Tensor transfer(const Tensor& x, Device device);
void fill(const Tensor& out, double value);
Tensor filled(const Shape& shape, double value, DType dtype, Device device);

}  // namespace encore::internal
