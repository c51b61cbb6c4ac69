#include <algorithm>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/policy.h>
#include <encore/nn/models/internal/weight_casts.h>
#include <encore/ops/autocast.h>

namespace encore::internal {

Tensors weights_to_cast(const nn::Module& module) {
  const Policy policy = current_policy();
  if (!is_half(autocast_dtype().value_or(DType::f32)) || !grad_enabled() ||
      policy == Policy::cheap || policy.budget_bytes()) {
    return {};
  }
  Tensors weights;
  bool follows_matrix = false;
  for (const nn::NamedTensor& entry : module.state()) {
    const bool is_matrix = entry.name.ends_with(".weight") && entry.tensor.rank() > 1;
    if (is_matrix || (follows_matrix && entry.name.ends_with(".bias")))
      weights.push_back(entry.tensor);
    follows_matrix = is_matrix;
  }
  return weights;
}

Tensors weights_to_keep(const nn::Module& stack) {
  if (current_policy() != Policy::none) return {};
  const Tensors weights = weights_to_cast(stack);
  return std::ranges::all_of(weights, &Tensor::requires_grad) ? weights : Tensors();
}

}  // namespace encore::internal
