#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <encore/autograd/internal/saved/value.h>

// What it would take to rebuild a value, if a budget dropped it.

namespace encore::internal {

inline void widen(Stretch& longest, const Stretch& other) {
  longest = {std::max(longest.effort, other.effort), std::max(longest.bytes, other.bytes)};
}

/// The due replays that lead on from a recipe that is due, with its own.
Stretch stretch_after(Recipe& recipe);
/// Stretches are remembered, so call this when a value goes missing or comes back.
void forget_stretches_around(const Value& value);

/// The replays that a value needs if it is dropped.
struct Ancestry {
  /// Of those that are not due yet.
  double effort = 0;
  /// Of those that are.
  Stretch due;
  /// All that were looked at. The next look overwrites them.
  std::span<Recipe* const> recipes;
};

class AncestryFinder {
 public:
  /// Absent if one of the replays has been used up, or has had an input given up or overwritten. It
  /// looks at no more than `limit` recipes.
  std::optional<Ancestry> operator()(const Value& value, size_t limit);

 private:
  uint64_t visit_ = 0;
  std::vector<Recipe*> found_;
};

}  // namespace encore::internal
