#include <cmath>
#include <map>
#include <unordered_set>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/train/gradients.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/join.h>
#include <encore/ops/reduce.h>

namespace encore::nn {
namespace {

/// A parameter that is listed twice counts once.
Tensors gradients_of(const Tensors& parameters) {
  Tensors grads;
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    if (parameter.grad().defined() && seen.insert(&parameter.data()).second)
      grads.push_back(parameter.grad());
  }
  return grads;
}

}  // namespace

double grad_norm(const Tensors& parameters) {
  std::map<internal::Backend*, Tensors> squares;
  for (const Tensor& grad : gradients_of(parameters)) {
    squares[&internal::backend_of(grad)].push_back(
        sum(square(grad.to(compute_type(grad.dtype())))));
  }
  double total = 0;
  for (const auto& [backend, parts] : squares) {
    for (const double part : stack(parts).to_vector<double>()) total += part;
  }
  return std::sqrt(total);
}

double clip_grad_norm(const Tensors& parameters, double limit) {
  if (!(limit > 0)) fail("clip_grad_norm: the limit must be positive, got ", limit);
  const double norm = grad_norm(parameters);
  constexpr double guard = 1e-6;  // as in PyTorch
  if (std::isfinite(norm) && norm + guard > limit) scale_grads(parameters, limit / (norm + guard));
  return norm;
}

void scale_grads(const Tensors& parameters, double factor) {
  for (const Tensor& grad : gradients_of(parameters)) {
    grad.data().storage->mark_written();
    internal::map_into(grad, internal::Formula::multiply, {grad, factor});
  }
}

}  // namespace encore::nn
