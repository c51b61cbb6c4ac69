#pragma once

#include <encore/ops/operand.h>

// Element-wise arithmetic. Operands broadcast, and their dtypes promote. Integers wrap round.

namespace encore {

Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b);
/// Integers give f32.
Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b);
/// With the sign of `b`, as in Python.
Tensor operator%(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator-(const Tensor& x);

// These point the handle at a new tensor, and write nothing in place.
Tensor& operator+=(Tensor& a, const TensorOrNumber& b);
Tensor& operator-=(Tensor& a, const TensorOrNumber& b);
Tensor& operator*=(Tensor& a, const TensorOrNumber& b);
Tensor& operator/=(Tensor& a, const TensorOrNumber& b);

/// An integer divided by zero gives zero.
Tensor floor_divide(const TensorOrNumber& a, const TensorOrNumber& b);
/// Integers stay integers, except that a negative number as the exponent gives f32.
Tensor pow(const TensorOrNumber& base, const TensorOrNumber& exponent);
Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor clamp(const Tensor& x, double low, double high);
/// For no bound on one side, give an infinity.
Tensor clamp(const Tensor& x, const TensorOrNumber& low, const TensorOrNumber& high);

Tensor abs(const Tensor& x);
/// -1, 0 or 1. NaN gives 0.
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Halves go to the even neighbour.
Tensor round(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
/// `exp(x) - 1` and `log(1 + x)`, accurate near zero too.
Tensor expm1(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor erf(const Tensor& x);

}  // namespace encore
