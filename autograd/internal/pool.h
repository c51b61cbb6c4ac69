#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <encore/autograd/internal/claims.h>

namespace encore::internal {

/// The values that budgets hold on one device, and the choice among them.
///
/// A value's price changes with its neighbours. So the ranking is allowed to age: the first in it
/// is priced again before it goes, and all are once enough has been dropped to pay for that. The
/// work for each drop is thus constant, but for the heap's logarithm.
class Pool {
 public:
  static Pool& of(Device device);

  int64_t next_order() { return next_order_++; }
  void add(Value& value);
  void remove(Value& value);

  /// The value to drop when `short_by` bytes are lacking. Null if none can go.
  std::shared_ptr<Value> choose(int64_t short_by);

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
  std::shared_ptr<Value> take_first();
  /// One that the rebuild under way has yet to read, and will have to make again.
  std::shared_ptr<Value> last_resort() const;

  std::vector<std::shared_ptr<Value>> held_;
  int64_t bytes_ = 0, next_order_ = 0;
  std::vector<Offer> ranking_;
  /// The latest to be added, which were in use when last looked at.
  std::vector<std::shared_ptr<Value>> newcomers_;
  /// The range of the held values' orders, as last ranked.
  int64_t oldest_ = 0, newest_ = 0;
  /// How many values may be priced for a new ranking.
  int64_t allowance_ = 0;
  int64_t short_by_ = 0;
};

}  // namespace encore::internal
