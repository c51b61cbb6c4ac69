#include <cmath>
#include <map>
#include <unordered_set>
#include <vector>

#include <encore/autograd/internal/gradient.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/offload.h>
#include <encore/nn/train/gradients.h>
#include <encore/nn/train/internal/norm_meter.h>

namespace encore::nn {
namespace {

/// A parameter that is listed twice counts once.
Tensors with_gradients(const Tensors& parameters) {
  Tensors found;
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    if (internal::has_gradient(parameter) && seen.insert(&internal::data_of(parameter)).second)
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
  std::map<internal::Backend*, std::vector<internal::View>> by_device;
  for (const Tensor& parameter : with_gradients(parameters)) {
    // What offloading moves must not depend on a value, which a dry run cannot know.
    const bool is_offloaded = is_offloading(parameter.device());
    internal::Gradient& gradient = internal::gradient_of(parameter);
    const Tensor& values = gradient.values;
    if (values.numel() == 0 || (factor == 1 && !is_offloaded)) continue;
    gradient.apply_factor();
    internal::data_of(values).storage->mark_written();
    if (is_offloaded) {
      gradient.factor = factor;
      if (!internal::is_sole_owner(values)) gradient.apply_factor();
    } else {
      by_device[&internal::backend_of(values)].push_back(
          internal::flat_view(values, internal::Access::write));
    }
  }
  for (const auto& [backend, grads] : by_device) backend->scale({grads, factor});
}

}  // namespace encore::nn
