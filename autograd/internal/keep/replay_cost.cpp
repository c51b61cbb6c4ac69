#include <utility>

#include <encore/autograd/internal/keep/replay_cost.h>

namespace encore::internal {
namespace {

/// The two directions in which due replays hang together.
struct Before {
  static constexpr auto known = &Recipe::before;
  static void neighbours(const Recipe& recipe, const auto& visit) {
    for (const Value* input : recipe.inputs) {
      if (input && input->is_missing && input->maker != nullptr) visit(*input->maker);
    }
  }
};
struct After {
  static constexpr auto known = &Recipe::after;
  static void neighbours(const Recipe& recipe, const auto& visit) {
    for (const Value* output : recipe.outputs) {
      if (output->maker != &recipe || !output->is_missing) continue;
      for (Recipe* reader : output->readers) {
        if (reader->is_due()) visit(*reader);
      }
    }
  }
};

template <class Side>
Stretch stretch(Recipe& start) {
  std::vector<Recipe*> stack;
  if (!(start.*Side::known)) stack.push_back(&start);
  while (!stack.empty()) {
    Recipe& recipe = *stack.back();
    const size_t depth = stack.size();
    Stretch longest;
    Side::neighbours(recipe, [&](Recipe& next) {
      ++counters.budget_steps;
      if (const std::optional<Stretch>& known = next.*Side::known) {
        widen(longest, *known);
      } else {
        stack.push_back(&next);
      }
    });
    if (stack.size() > depth) continue;
    longest.effort += recipe.effort;
    for (const Value* output : recipe.outputs) {
      if (output->is_missing && output->is_read_by_backward)
        longest.bytes += static_cast<double>(output->bytes);
    }
    recipe.*Side::known = longest;
    stack.pop_back();
  }
  return *(start.*Side::known);
}

/// Forgets a recipe's stretch on one side, and those that were worked out from it.
template <class Side, class OtherSide>
void forget_stretch(Recipe& start) {
  if (!(start.*Side::known)) return;
  std::vector<Recipe*> stack{&start};
  (start.*Side::known).reset();
  while (!stack.empty()) {
    const Recipe& recipe = *stack.back();
    stack.pop_back();
    OtherSide::neighbours(recipe, [&](Recipe& next) {
      if (next.*Side::known) stack.push_back(&next);
      (next.*Side::known).reset();
    });
  }
}

}  // namespace

Stretch stretch_after(Recipe& recipe) { return stretch<After>(recipe); }

void forget_stretches_around(const Value& value) {
  for (Recipe* reader : value.readers) forget_stretch<Before, After>(*reader);
  if (value.maker == nullptr) return;
  forget_stretch<Before, After>(*value.maker);
  forget_stretch<After, Before>(*value.maker);
  Before::neighbours(*value.maker, forget_stretch<After, Before>);
}

std::optional<Ancestry> AncestryFinder::operator()(const Value& value, size_t limit) {
  ++visit_;
  found_.assign(1, value.maker);
  Ancestry ancestry;
  for (size_t next = 0; next < std::min(found_.size(), limit); ++next) {
    ++counters.budget_steps;
    Recipe* recipe = found_[next];
    if (recipe == nullptr || recipe->has_lost_input) return std::nullopt;
    if (recipe->is_due()) {
      widen(ancestry.due, stretch<Before>(*recipe));
      continue;
    }
    ancestry.effort += recipe->effort;
    for (const Edge& edge : recipe->node.inputs) {
      const Value* input = edge.value.get();
      if (input != nullptr && input->pool == nullptr && !input->is_ready()) return std::nullopt;
      if (input == nullptr || input->held || input->find()) continue;
      if (input->maker == nullptr || std::exchange(input->maker->last_visit, visit_) != visit_)
        found_.push_back(input->maker);
    }
  }
  ancestry.recipes = std::span(found_).first(std::min(found_.size(), limit));
  return ancestry;
}

}  // namespace encore::internal
