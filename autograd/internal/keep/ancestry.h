#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <encore/autograd/internal/saved/value.h>

namespace encore::internal {

/// The replays that a value needs if a budget drops it.
struct Ancestry {
  /// Of those that are not due yet. The others would run anyway.
  int64_t effort = 0;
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
