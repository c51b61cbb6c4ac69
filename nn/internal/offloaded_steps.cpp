#include <algorithm>

#include <encore/core/error.h>
#include <encore/nn/internal/offloaded_steps.h>

namespace encore::internal {

OffloadedSteps::OffloadedSteps(const nn::Module& model,
                               const std::optional<OffloadOptions>& options, Policy policy)
    : device_(model.parameters().at(0).device()), policy_(policy), routine_(model.parameters()) {
  const int64_t limit = std::min(memory_limit(device_).value_or(INT64_MAX),
                                 policy.budget_bytes().value_or(INT64_MAX));
  if (options) {
    if (!memory_limit(device_) && !policy.budget_bytes())
      fail("`offload` needs a size to keep to: set a memory limit, or a budget as the policy");
    offloading_.emplace(device_, *options);
  }
  if (!is_offloading(device_)) return;
  if (policy.budget_bytes()) limit_.emplace(device_, limit);
  if (policy == Policy::none && memory_limit(device_)) policy_ = Policy::budget(limit);
  for (const nn::NamedTensor& entry : model.state()) offload({entry.tensor});
}

void OffloadedSteps::forward(const std::function<void()>& pass, const Tensors& moments) {
  if (!is_offloading(device_)) return pass();
  wish_for(device_, {});
  {
    const std::unique_ptr<Plan> plan = routine_.expect();
    pass();
  }
  wish_for(device_, moments);
}

}  // namespace encore::internal
