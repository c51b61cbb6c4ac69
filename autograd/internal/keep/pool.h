#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include <encore/autograd/checkpoint.h>
#include <encore/autograd/internal/keep/ancestry.h>
#include <encore/autograd/internal/keep/cuts.h>
#include <encore/autograd/internal/keep/spare_pins.h>
#include <encore/core/internal/task_lock.h>

namespace encore::internal {

class Description;

/// The values that budgets hold on one device, and the choice among them: the one with the lowest
/// *price*, which is the cost of rebuilding it for each byte that dropping it frees.
///
/// A value's price changes with its neighbours. So the ranking is allowed to age: the first in it
/// is priced again before it goes, and all are once enough has been dropped to pay for that. The
/// work for each drop is thus constant, but for the heap's logarithm.
class Pool {
 public:
  explicit Pool(Device device) : device_(device) {}
  static Pool& of(Device device);
  Device device() const { return device_; }
  /// Of the values that are held.
  int64_t bytes() const { return bytes_; }

  /// Makes a new value one of the pool's.
  void enrol(Value& value);
  /// Adds a recipe whose values are enrolled, for a budget of that size.
  void append(Recipe& recipe, int64_t budget);
  void remove(Recipe& recipe);
  // A value tells its pool when it is held, let go, or made again.
  void add(Value& value);
  void remove(Value& value);
  void note_rebuilt(Value& value);
  SparePins& spare_pins() { return spare_pins_; }

  /// Whether every replay that dropping a value would call for is still possible.
  bool can_rebuild(const Value& value) { return ancestry_of_(value, SIZE_MAX).has_value(); }
  /// The value to drop when `short_by` bytes are lacking. Null if none can go, at that price.
  std::shared_ptr<Value> choose(int64_t short_by, int64_t budget,
                                std::optional<double> highest_price);
  /// Frees spare constants if nothing was chosen, or if that is better than a replay from them.
  bool release_constants_instead(const Value* chosen);

 private:
  friend class PoolLock;
  struct Offer {
    /// As a heap's order: the lowest price first, and then the oldest value.
    bool operator<(const Offer& other) const {
      return price != other.price ? price > other.price : value->order > other.value->order;
    }
    double price;
    std::shared_ptr<Value> value;
  };

  void hold_in_case(Value& value) const;
  /// Those that have a maker, in the tape's order.
  std::vector<Value*> held_in_order() const;
  bool relieves(const Value& value) const { return value.order < bottleneck_.before; }
  /// Of its bytes, those that are worth freeing now.
  double useful_share(const Value& value) const;
  double corrected(double price, const Value& value) const;
  /// Absent if it could not be rebuilt.
  std::optional<double> price(const Value& value);
  void rank_all();
  void find_bottleneck();
  std::shared_ptr<Value> take_first(double highest_price);
  std::shared_ptr<Value> choose_by_price(std::optional<double> highest_price);
  std::shared_ptr<Value> choose_by_rule(const DropChoice& rule);
  /// One that the rebuild under way has yet to read, and will have to make again.
  std::shared_ptr<Value> last_resort();

  Device device_;
  std::atomic<Pool*> next_{nullptr};
  /// Recursive, since an observer that hears of a drop may let go of a tape.
  std::recursive_mutex mutex_;
  AncestryFinder ancestry_of_;
  Cuts cuts_;
  SparePins spare_pins_;
  std::vector<std::shared_ptr<Value>> held_;
  int64_t bytes_ = 0, next_order_ = 0;
  std::vector<Offer> ranking_;
  /// As last ranked: the range of the held values' orders, and the op that the last segment
  /// follows.
  int64_t oldest_ = 0, newest_ = 0, last_cut_ = 0;
  /// How many values may be priced for a new ranking.
  int64_t allowance_ = 0;
  int64_t short_by_ = 0, budget_ = 0;
  /// Of the first value to be taken from the ranking.
  std::optional<double> first_price_;
  /// In this step: a value has had to go, and one that was needed has.
  bool is_pressed_ = false, has_dropped_ = false;
  bool is_offloading_ = false;
  /// What is live beside the tape's values: the least in forward, such as the parameters, and what
  /// backward had at its latest replay.
  int64_t fixed_bytes_ = 0, beside_replay_ = 0;
  /// At the first place where it is so, backward will lack that many bytes, unless values before
  /// that order go.
  struct {
    int64_t short_by = 0, before = 0;
  } bottleneck_;
};

/// Guards a pool with its values and recipes, since any thread's allocation may drop any thread's
/// value. Observers are called under it, so it takes the `TaskLock` first. Null locks nothing.
class PoolLock {
 public:
  explicit PoolLock(Pool* pool) : pool_(pool) { lock(); }
  void lock() {
    if (pool_ != nullptr && !held_) held_.emplace(*pool_);
  }
  void unlock() { held_.reset(); }

 private:
  struct Held {
    explicit Held(Pool& of) : pool(of.mutex_) {}
    TaskLock tasks;
    std::lock_guard<std::recursive_mutex> pool;
  };

  Pool* pool_;
  std::optional<Held> held_;
};

/// One of a pool's values, which is held. `maker` describes its maker's node.
ValueInfo describe(const Value& value, const Description& maker);
/// The index that a user's `DropRule` gives.
size_t ask(const DropChoice& choice, std::span<Value* const> candidates);

}  // namespace encore::internal
