#include <algorithm>
#include <utility>

#include <encore/autograd/internal/budget.h>
#include <encore/autograd/internal/observation.h>
#include <encore/autograd/internal/pool.h>

namespace encore::internal {

BudgetScope::BudgetScope(int64_t bytes)
    : bytes_(bytes), outer_(std::exchange(memory_hooks().reclaimer, this)) {}

BudgetScope::~BudgetScope() { memory_hooks().reclaimer = outer_; }

BudgetScope* BudgetScope::current() { return dynamic_cast<BudgetScope*>(memory_hooks().reclaimer); }

void BudgetScope::add_device(Device device) {
  if (std::ranges::count(devices_, device) == 0) devices_.push_back(device);
}

std::optional<int64_t> BudgetScope::ceiling(Device device, int64_t live_bytes) const {
  const bool applies =
      devices_.empty() ? live_bytes <= bytes_ : std::ranges::count(devices_, device) > 0;
  return applies ? std::optional(bytes_) : std::nullopt;
}

bool BudgetScope::reclaim(Device device, int64_t short_by) {
  const std::lock_guard lock(budget_mutex());
  Pool& pool = Pool::of(device);
  const std::shared_ptr<Value> value = pool.choose(short_by, bytes_);
  if (pool.release_constants_instead(value.get())) return true;
  if (!value) return false;
  if (Observation* observation = Observation::current()) {
    const Node& node = value->maker->node;
    observation->drop({node.op->name(), node.flops, value->bytes, text_of(node.label)});
  }
  drop(*value);
  return true;
}

}  // namespace encore::internal
