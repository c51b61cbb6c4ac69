#pragma once

#include <concepts>
#include <initializer_list>

#include <encore/core/tensor.h>

// Reductions. With `keep`, the reduced dimensions stay, with size 1.

namespace encore {

/// One dimension or several. None means all.
struct Dims {
  Dims() = default;
  template <std::integral Dim>
  Dims(Dim dim) : list{static_cast<int64_t>(dim)} {}
  Dims(std::initializer_list<int64_t> dims) : list(dims) {}

  Shape list;
};

/// Integers and bools give i64.
Tensor sum(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// Integers and bools give f32.
Tensor mean(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// Divides by the count less `correction`.
Tensor variance(const Tensor& x, const Dims& dims = {}, bool keep = false, double correction = 1);
/// The root of that. Where it is zero, so is the gradient.
Tensor standard_deviation(const Tensor& x, const Dims& dims = {}, bool keep = false,
                          double correction = 1);
/// Integers and bools give i64. The gradient is exact where there are zeros too.
Tensor prod(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// Running sums along `dim`, in the shape of `x`. Integers and bools give i64.
Tensor cumsum(const Tensor& x, int dim);
Tensor logsumexp(const Tensor& x, const Dims& dims = {}, bool keep = false);

/// Equal extremes share the gradient.
Tensor max(const Tensor& x, const Dims& dims = {}, bool keep = false);
Tensor min(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// The first of equal extremes. Over several dimensions, the index is row-major among them.
Tensor argmax(const Tensor& x, const Dims& dims = {}, bool keep = false);
Tensor argmin(const Tensor& x, const Dims& dims = {}, bool keep = false);

Tensor any(const Tensor& x, const Dims& dims = {}, bool keep = false);
Tensor all(const Tensor& x, const Dims& dims = {}, bool keep = false);

}  // namespace encore
