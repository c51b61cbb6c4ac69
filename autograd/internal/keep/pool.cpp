#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include <encore/autograd/internal/keep/pool.h>
#include <encore/core/memory.h>
#include <encore/core/offload.h>

namespace encore::internal {
namespace {

constexpr size_t most_newcomers = 32;
/// Each drop pays for pricing this many values, and for one more for each so many of its bytes.
constexpr int64_t prices_per_drop = 32, bytes_per_price = 16 << 10;
/// A price looks no further back than this many recipes.
constexpr size_t longest_look = 64;

// These were chosen against exhaustive search on small graphs, and on the built-in models.

/// The share of the neighbouring replays that a value answers for, which keeps runs of them even.
constexpr double neighbours_share = 0.01;
/// Backward soon needs the very newest values again, so dropping them helps only for a moment.
constexpr double newest_surcharge = 2, newness_power = 6;
/// Freeing more than is lacking counts for little: this share of an average value.
constexpr double useful_surplus = 0.2;
constexpr double relief_discount = 2, favoured_factor = 1e9;

bool frees_bytes(const Value& value) {
  return value.held.use_count() == 1 && !value.held->is_out();
}

/// Dropping it would free its bytes, and nothing is about to read it.
bool is_idle(const Value& value) { return frees_bytes(value) && value.reads_due == 0; }

}  // namespace

// A list that only grows, and is never freed, since tensors may outlive `main`.
Pool& Pool::of(Device device) {
  static std::atomic<Pool*> first{nullptr};
  for (std::atomic<Pool*>* link = &first;; link = &link->load()->next_) {
    if (Pool* none = nullptr; link->load() == none) {
      auto* made = new Pool(device);
      if (!link->compare_exchange_strong(none, made)) delete made;
    }
    if (link->load()->device_ == device) return *link->load();
  }
}

void Pool::enrol(Value& value) {
  const int64_t beside = memory_stats(device_).live_bytes - bytes_ - value.bytes;
  fixed_bytes_ = held_.empty() && missing_.empty() ? beside : std::min(fixed_bytes_, beside);
  value.pool = this;
  value.order = next_order_++;
}

void Pool::note_missing(const Value& value) {
  if (value.is_missing) {
    missing_.emplace(value.order, value.bytes);
  } else {
    missing_.erase(value.order);
  }
  forget_stretches_around(value);
}

// Runs backward's memory in outline. When it reaches a value, the held ones before it are alive,
// and it needs either that value and two gradients of its size, or the missing values just before
// it and a gradient on each side of the op between them.
void Pool::find_bottleneck() {
  bottleneck_ = {};
  if (is_offloading(device_)) return;  // nothing is fixed in memory, and prices must be true ones
  std::vector<std::tuple<int64_t, int64_t, bool>> values;
  values.reserve(held_.size() + missing_.size());
  for (const std::shared_ptr<Value>& value : held_)
    values.emplace_back(value->order, value->bytes, true);
  for (const auto& [order, bytes] : missing_) values.emplace_back(order, bytes, false);
  std::ranges::sort(values);
  counters.budget_steps += std::ssize(missing_);
  int64_t held = 0, rebuilt = 0, last_held = 0, previous = 0;
  for (const auto& [order, bytes, is_held] : values) {
    const int64_t at_work = std::max((is_held ? 0 : rebuilt) + 3 * bytes,
                                     rebuilt + bytes + std::exchange(previous, bytes));
    if (const int64_t needed = fixed_bytes_ + held + at_work;
        needed > budget_ && last_held > oldest_) {
      bottleneck_ = {needed - budget_, last_held};
      return;
    }
    if (is_held) last_held = order;
    held += is_held ? bytes : 0;
    rebuilt = is_held ? 0 : rebuilt + bytes;
  }
}

void Pool::add(Value& value) {
  if (value.bytes == 0) return;
  value.place_in_pool = held_.size();
  held_.push_back(value.shared_from_this());
  bytes_ += value.bytes;
  if (newcomers_.size() == most_newcomers) newcomers_.erase(newcomers_.begin());
  newcomers_.push_back(held_.back());
}

void Pool::remove(Value& value) {
  if (value.bytes == 0) return;
  bytes_ -= value.bytes;
  held_.back()->place_in_pool = value.place_in_pool;
  std::swap(held_[value.place_in_pool], held_.back());
  held_.pop_back();
  if (!held_.empty()) return;
  // No step's choices depend on an earlier step, so a dry run makes the same.
  ranking_.clear();
  newcomers_.clear();
  allowance_ = 0;
}

// A dropped value joins the due replays before it with those after it. Backward holds all that such
// a run rebuilds at once; if that is more than there is room for, the run will be replayed again.
std::optional<double> Pool::price(const Value& value) {
  const std::optional<Ancestry> before = ancestry_of_(value, longest_look);
  if (!before) return std::nullopt;
  Stretch after;
  for (Recipe* reader : value.readers) {
    ++counters.budget_steps;
    if (reader->is_due()) widen(after, stretch_after(*reader));
  }
  const auto bytes = static_cast<double>(value.bytes);
  const double crowding = (before->due.bytes + bytes + after.bytes) / static_cast<double>(bytes_);
  const double share = neighbours_share + std::max(2 * crowding - 1, 0.0);
  const double newness = std::clamp(
      static_cast<double>(value.order - oldest_) / static_cast<double>(newest_ - oldest_ + 1), 0.0,
      1.0);
  const bool relieves = value.order < bottleneck_.before;
  const int64_t lacking = std::max(short_by_, relieves ? bottleneck_.short_by : 0);
  const double average = static_cast<double>(bytes_) / static_cast<double>(held_.size());
  const double useful = std::min(bytes, static_cast<double>(lacking) + useful_surplus * average);
  return (before->effort + share * (before->due.effort + after.effort)) / useful *
         (1 + newest_surcharge * std::pow(newness, newness_power)) /
         (relieves ? relief_discount : 1) * (value.is_favoured ? favoured_factor : 1);
}

bool Pool::offer(const std::shared_ptr<Value>& value) {
  if (!is_idle(*value)) return !value->held;
  if (const std::optional<double> asked = price(*value)) {
    ranking_.push_back({*asked, value});
    std::push_heap(ranking_.begin(), ranking_.end());
  }
  return true;
}

void Pool::rank_all() {
  ranking_.clear();
  allowance_ = 0;
  if (held_.empty()) return;
  counters.budget_steps += std::ssize(held_);
  const auto [oldest, newest] = std::ranges::minmax(held_, {}, &Value::order);
  oldest_ = oldest->order;
  newest_ = newest->order;
  find_bottleneck();
  for (const std::shared_ptr<Value>& value : held_) offer(value);
}

std::shared_ptr<Value> Pool::take_first(double highest_price) {
  while (!ranking_.empty() && ranking_.front().price <= highest_price) {
    std::pop_heap(ranking_.begin(), ranking_.end());
    Offer first = std::move(ranking_.back());
    ranking_.pop_back();
    const std::optional<double> asked = is_idle(*first.value) ? price(*first.value) : std::nullopt;
    if (!asked) continue;
    if (*asked > first.price) {
      ranking_.push_back({*asked, std::move(first.value)});
      std::push_heap(ranking_.begin(), ranking_.end());
    } else if (can_rebuild(*first.value)) {
      return std::move(first.value);
    }
  }
  return nullptr;
}

std::shared_ptr<Value> Pool::last_resort() {
  Offer best{0, nullptr};
  for (const std::shared_ptr<Value>& value : held_) {
    if (!frees_bytes(*value) || value->is_fresh || !can_rebuild(*value)) continue;
    if (Offer other{*price(*value), value}; !best.value || best < other) best = std::move(other);
  }
  return best.value;
}

bool Pool::release_constants_instead(const Value* chosen) {
  if (chosen == nullptr) return spare_pins_.release_idle(/*only_useless=*/false);
  // Looking at all of them for every drop would take quadratic time.
  if (missing_.empty()) return spare_pins_.release_idle(/*only_useless=*/true);
  const std::optional<Ancestry> ancestry = ancestry_of_(*chosen, longest_look);
  return ancestry && spare_pins_.release_useless(ancestry->recipes);
}

std::shared_ptr<Value> Pool::choose(int64_t short_by, int64_t budget,
                                    std::optional<double> highest_price) {
  budget_ = budget;
  short_by_ = short_by;
  allowance_ += prices_per_drop;
  // With a price, finding nothing is usual, and must not cost a new ranking each time.
  const bool is_renewed = (ranking_.empty() && !highest_price) ||
                          allowance_ >= std::ssize(held_) + std::ssize(missing_);
  if (is_renewed) rank_all();
  std::erase_if(newcomers_, [&](const std::shared_ptr<Value>& value) {
    return is_renewed ? is_idle(*value) || !value->held : offer(value);
  });
  std::shared_ptr<Value> chosen = take_first(highest_price.value_or(INFINITY));
  if (!chosen && !highest_price && !is_renewed) {
    rank_all();
    chosen = take_first(INFINITY);
  }
  if (!chosen && !highest_price) chosen = last_resort();
  if (chosen) allowance_ += chosen->bytes / bytes_per_price;
  return chosen;
}

}  // namespace encore::internal
