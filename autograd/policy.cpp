#include <algorithm>
#include <array>
#include <deque>
#include <mutex>
#include <utility>

#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/plan.h>
#include <encore/autograd/policy.h>
#include <encore/core/error.h>
#include <encore/core/internal/thread_state.h>
#include <encore/core/memory.h>

namespace encore {
namespace {

using Named = std::pair<std::string_view, Policy>;
constexpr std::array policies{Named{"none", Policy::none}, Named{"cheap", Policy::cheap},
                              Named{"layers", Policy::layers}, Named{"sqrt", Policy::sqrt}};

constexpr std::string_view budget_prefix = "budget:", best_prefix = "best:";

}  // namespace

Policy Policy::budget(int64_t bytes) {
  if (bytes < 0) fail("a budget cannot be negative, got ", bytes);
  return Policy(Kind::budget, bytes);
}

Policy Policy::best(int64_t bytes) { return Policy(Kind::best, budget(bytes).bytes_); }

Policy Policy::plan(const TapePlan& plan) {
  static std::mutex mutex;
  static auto* const known = new std::deque<TapePlan>;  // a policy may outlive `main`
  const int64_t bytes = budget(plan.budget.value_or(INT64_MAX)).bytes_;
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find(*known, plan);
  return Policy(Kind::plan, bytes, found != known->end() ? &*found : &known->emplace_back(plan));
}

int64_t Policy::group_size(int64_t count) const {
  if (kind_ != Kind::layers && kind_ != Kind::sqrt) return 0;
  int64_t size = 1;
  while (kind_ == Kind::sqrt && size * size < count) ++size;
  return size;
}

Policy parse_policy(std::string_view name) {
  for (const auto& [known, policy] : policies) {
    if (known == name) return policy;
  }
  if (name.starts_with(budget_prefix))
    return Policy::budget(parse_bytes(name.substr(budget_prefix.size())));
  if (name.starts_with(best_prefix))
    return Policy::best(parse_bytes(name.substr(best_prefix.size())));
  fail("unknown checkpoint policy '", name,
       "': use none, cheap, layers, sqrt, budget:SIZE or best:SIZE");
}

std::string to_string(const Policy& policy) {
  if (const auto bytes = policy.budget_bytes()) {
    if (policy == Policy::budget(*bytes)) return message(budget_prefix, *bytes);
    return policy == Policy::best(*bytes) ? message(best_prefix, *bytes) : "plan";
  }
  std::string_view name;
  for (const auto& [known, candidate] : policies) name = candidate == policy ? known : name;
  return std::string(name);
}

void Policy::choose() const {
  internal::thread_state().policy = {static_cast<int>(kind_), bytes_, plan_};
}

Policy current_policy() {
  const auto [kind, bytes, plan] = internal::thread_state().policy;
  return Policy(static_cast<Policy::Kind>(kind), bytes, plan);
}

Checkpointing::Checkpointing(Policy policy) : previous_(current_policy()) {
  internal::open_numbering(/*begins_step=*/true);
  if (const auto bytes = policy.budget_bytes())
    budget_ = std::make_unique<internal::BudgetScope>(*bytes);
  policy.choose();
}

Checkpointing::~Checkpointing() { previous_.choose(); }

LayerScope::LayerScope() {
  if (current_policy().group_size(1) > 0) region_ = std::make_unique<CheckpointRegion>();
}

}  // namespace encore
