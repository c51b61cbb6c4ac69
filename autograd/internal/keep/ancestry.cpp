#include <algorithm>
#include <utility>

#include <encore/autograd/internal/keep/ancestry.h>

namespace encore::internal {

std::optional<Ancestry> AncestryFinder::operator()(const Value& value, size_t limit) {
  ++visit_;
  found_.assign(1, value.maker);
  Ancestry ancestry;
  size_t next = 0;
  for (; next < std::min(found_.size(), limit); ++next) {
    Recipe* recipe = found_[next];
    if (recipe == nullptr || recipe->has_lost_input) return std::nullopt;
    if (recipe->is_due()) continue;
    ancestry.effort += recipe->effort;
    for (const Edge& edge : recipe->node.inputs) {
      const Value* input = edge.value.get();
      if (input != nullptr && input->pool == nullptr && !input->is_ready()) return std::nullopt;
      if (input == nullptr || input->held || input->find()) continue;
      if (input->maker == nullptr || std::exchange(input->maker->last_visit, visit_) != visit_)
        found_.push_back(input->maker);
    }
  }
  counters.budget_steps += static_cast<int64_t>(next);
  ancestry.recipes = std::span(found_).first(next);
  return ancestry;
}

}  // namespace encore::internal
