#pragma once

#include <cstdint>
#include <span>

#include <encore/autograd/internal/saved/value.h>

// Where a budget cuts the tape into segments that can be replayed by themselves.
//
// A *cut* is a place between two ops, with the values that are made before it and read after it,
// such as an LSTM's h and c. If all of those are held, no replay after the cut reaches back past
// it. Taken one by one they may look cheap to rebuild, so their prices get a surcharge.

namespace encore::internal {

/// A pool's recipes in the order of recording, with each one's `Place` and the cut after it.
class Cuts {
 public:
  /// Surcharges, in usual prices: for a cut that keeps a rebuild small, one that spares a replay,
  /// and one without which backward would not fit at its level.
  static constexpr double for_evenness = 20, for_sparing = 40, for_need = 1e6;

  /// The bytes that values may take: when backward rebuilds a segment, and beside the running op.
  struct Room {
    int64_t in_backward, now;
  };

  /// `room` is the bytes that values may take. An edge that spans more belongs to no cut, since no
  /// segment could hold both of its ends.
  void append(Recipe& recipe, int64_t room);
  /// Call it once the recipe has left the `readers` of its inputs.
  void remove(Recipe& recipe);

  const Recipe* first() const { return first_; }
  const Recipe* last() const { return last_; }
  int64_t ops() const { return last_ != nullptr ? last_->place.op - first_->place.op + 1 : 0; }
  int64_t effort_up_to(const Recipe& recipe) const { return recipe.place.effort - start().effort; }
  /// The *usual price*: what rebuilding costs for each byte that backward reads, over the whole
  /// tape.
  double usual_price() const;

  /// Sets the `surcharge` of each of `held`, which are in the tape's order. Returns the number of
  /// the op after which the last segment begins.
  int64_t protect(std::span<Value* const> held, Room room) const;

 private:
  Place start() const;

  Recipe *first_ = nullptr, *last_ = nullptr;
};

/// Whether some op reads it from too far away for it to be in the cuts between them.
inline bool has_far_reader(const Value& value) {
  return !value.readers.empty() && value.readers.back()->place.op > value.reach;
}

}  // namespace encore::internal
