#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <encore/autograd/internal/claims.h>
#include <encore/autograd/internal/spare_pins.h>

namespace encore::internal {

/// Whether every replay that dropping a value would call for is still possible.
bool can_rebuild(const Value& value);

/// The values that budgets hold on one device, and the choice among them.
///
/// A value's price changes with its neighbours. So the ranking is allowed to age: the first in it
/// is priced again before it goes, and all are once enough has been dropped to pay for that. The
/// work for each drop is thus constant, but for the heap's logarithm.
class Pool {
 public:
  static Pool& of(Device device);

  /// Gives a new value its order.
  int64_t enrol(const Value& value);
  void set_missing(const Value& value, bool is_missing);
  void add(Value& value);
  void remove(Value& value);
  SparePins& spare_pins() { return spare_pins_; }

  /// The value to drop when `short_by` bytes are lacking. Null if none can go.
  std::shared_ptr<Value> choose(int64_t short_by, int64_t budget);
  /// Frees spare constants if nothing was chosen, or if that is better than a replay from them.
  bool release_constants_instead(const Value* chosen);

 private:
  struct Offer {
    /// As a heap's order: the lowest price first, and then the oldest value.
    bool operator<(const Offer& other) const {
      return price != other.price ? price > other.price : value->order > other.value->order;
    }
    double price;
    std::shared_ptr<Value> value;
  };

  /// What dropping a value costs for each byte. Absent if it could not be rebuilt.
  std::optional<double> price(const Value& value) const;
  /// False if it is held, but in use for now.
  bool offer(const std::shared_ptr<Value>& value);
  void rank_all();
  void find_bottleneck();
  std::shared_ptr<Value> take_first();
  /// One that the rebuild under way has yet to read, and will have to make again.
  std::shared_ptr<Value> last_resort() const;

  SparePins spare_pins_;
  std::vector<std::shared_ptr<Value>> held_;
  int64_t bytes_ = 0, next_order_ = 0;
  std::vector<Offer> ranking_;
  /// The latest to be added, which were in use when last looked at.
  std::vector<std::shared_ptr<Value>> newcomers_;
  /// The range of the held values' orders, as last ranked.
  int64_t oldest_ = 0, newest_ = 0;
  /// How many values may be priced for a new ranking.
  int64_t allowance_ = 0;
  int64_t short_by_ = 0, budget_ = 0;
  /// Bytes by order.
  std::map<int64_t, int64_t> missing_;
  /// The least that has been live beside the tape's values, such as the parameters.
  int64_t fixed_bytes_ = INT64_MAX;
  /// At the first place where it is so, backward will lack that many bytes, unless values before
  /// that order go.
  struct {
    int64_t short_by = 0, before = 0;
  } bottleneck_;
};

}  // namespace encore::internal
