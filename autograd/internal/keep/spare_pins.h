#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include <encore/autograd/internal/saved/value.h>

namespace encore::internal {

/// One device's pins on constants that no backward reads, which only keep a replay possible.
/// `Policy::none` has no such pins, so a budget must be able to give them up.
///
/// A constant is idle if only such pins hold it, and no due replay needs it. Once it is freed, its
/// readers cannot be replayed.
class SparePins {
 public:
  void add(Recipe& recipe, size_t input);
  void remove(const Recipe& recipe, size_t input);

  // Each is false if it frees nothing. An idle constant is useless if it is as large as the values
  // that it would let a budget drop.
  bool release_idle(bool only_useless);
  /// Only those that these recipes pin.
  bool release_useless(std::span<Recipe* const> recipes);
  int64_t idle_bytes() const;

 private:
  struct Place {
    Recipe* recipe;
    size_t input;
  };
  bool is_idle(const Storage* constant) const;
  bool is_useless(const Storage* constant) const;
  bool release(const std::vector<const Storage*>& constants);

  std::unordered_map<const Storage*, std::vector<Place>> places_;
};

}  // namespace encore::internal
