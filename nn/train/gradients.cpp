#include <cmath>
#include <map>
#include <unordered_set>
#include <vector>

#include <encore/core/internal/tensor_data.h>
#include <encore/nn/train/gradients.h>
#include <encore/nn/train/internal/norm_meter.h>

namespace encore::nn {
namespace {

/// A parameter that is listed twice counts once.
Tensors with_gradients(const Tensors& parameters) {
  Tensors found;
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    if (parameter.grad().defined() && seen.insert(&internal::data_of(parameter)).second)
      found.push_back(parameter);
  }
  return found;
}

}  // namespace

double grad_norm(const Tensors& parameters) {
  std::map<internal::Backend*, Tensors> by_device;
  for (const Tensor& parameter : with_gradients(parameters)) {
    by_device[&internal::backend_of(parameter)].push_back(parameter);
  }
  double total = 0;
  for (const auto& [backend, some] : by_device)
    total += internal::NormMeter(some).read().sum_of_squares;
  return std::sqrt(total);
}

double clip_grad_norm(const Tensors& parameters, double limit) {
  if (!(limit > 0)) fail("clip_grad_norm: the limit must be positive, got ", limit);
  const double norm = grad_norm(parameters);
  if (std::isfinite(norm)) scale_grads(parameters, internal::clipping_factor(norm, limit));
  return norm;
}

void scale_grads(const Tensors& parameters, double factor) {
  if (factor == 1) return;
  std::map<internal::Backend*, std::vector<internal::View>> by_device;
  for (const Tensor& parameter : with_gradients(parameters)) {
    const Tensor grad = parameter.grad();
    if (grad.numel() == 0) continue;
    internal::data_of(grad).storage->mark_written();
    by_device[&internal::backend_of(grad)].push_back(internal::view_of(grad, {grad.numel()}));
  }
  for (const auto& [backend, grads] : by_device) backend->scale({grads, factor});
}

}  // namespace encore::nn
