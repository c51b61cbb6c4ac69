#pragma once

#include <encore/ops/operand.h>

// Comparisons and logic, element by element. They give bool tensors.

namespace encore {

Tensor operator==(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator!=(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator<(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator<=(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator>(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator>=(const TensorOrNumber& a, const TensorOrNumber& b);

// For bool tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator!(const Tensor& x);

Tensor isnan(const Tensor& x);
Tensor isfinite(const Tensor& x);

/// What is not chosen has no effect on the result, even if it is NaN, and gets a gradient of zero.
Tensor where(const Tensor& condition, const TensorOrNumber& yes, const TensorOrNumber& no);
Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrNumber& value);

/// Whether `|a - b| <= absolute + relative * |b|` everywhere.
bool allclose(const Tensor& a, const Tensor& b, double relative = 1e-5, double absolute = 1e-8);

}  // namespace encore
