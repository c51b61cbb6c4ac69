#include <algorithm>
#include <cmath>
#include <utility>

#include <encore/autograd/internal/keep/pool.h>
#include <encore/core/memory.h>
#include <encore/core/offload.h>

namespace encore::internal {
namespace {

/// Each drop pays for pricing this many values, and for one more for each so many of its bytes.
/// What bytes add is at most the last figure over the count of held values: a dry run has no
/// kernels whose time would hide the work, and would take quadratic time.
constexpr int64_t prices_per_drop = 12, bytes_per_price = 16 << 10, most_pairs = 1 << 16;
/// A price looks no further back than this many recipes.
constexpr size_t longest_look = 64;

// These were chosen against exhaustive search on small graphs, on the built-in models, and on the
// graphs of the tests' zoo that are marked so.

/// Backward soon needs the very newest values again, so dropping them helps only for a moment.
constexpr double newest_surcharge = 2, newness_power = 6;
/// Freeing more than is lacking counts for little: this share of an average value.
constexpr double useful_surplus = 0.2;
constexpr double relief_discount = 2, in_region_discount = 4, favoured_factor = 1e9;
/// In usual prices: for what backward has rebuilt and is about to read, and what a region keeps.
constexpr double rebuilt_surcharge = 40, region_end_surcharge = 20;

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
  fixed_bytes_ = held_.empty() && !is_pressed_ ? beside : std::min(fixed_bytes_, beside);
  beside_replay_ = 0;
  value.pool = this;
  value.order = next_order_++;
}

void Pool::append(Recipe& recipe, int64_t budget) {
  cuts_.append(recipe, budget - fixed_bytes_);
  if (std::ranges::none_of(recipe.node.inputs, &Edge::needs_grad))
    return;  // it may outlive the step
  for (Value* output : recipe.outputs) {
    if (output->maker == &recipe) hold_in_case(*output);
  }
}

void Pool::note_rebuilt(Value& value) {
  beside_replay_ = memory_stats(device_).live_bytes - bytes_;
  hold_in_case(value);
}

// A cut may need a value that no backward reads, such as a running sum. If it needs no such thing,
// the value's price is zero.
void Pool::hold_in_case(Value& value) const {
  if (is_pressed_ && !value.is_planned) set_extra_claim(value, true);
}

// Runs backward's memory in outline. When it reaches a value, the held ones before it are alive,
// and it needs either that value and two gradients of its size, or the missing values just before
// it and a gradient on each side of the op between them.
void Pool::find_bottleneck() {
  constexpr int64_t most_ops_for_each_value = 16;  // beyond that, the cuts are what matters
  bottleneck_ = {};
  if (is_offloading_) return;  // nothing is fixed in memory, and prices must be true ones
  if (cuts_.ops() > most_ops_for_each_value * std::ssize(held_)) return;
  counters.budget_steps += cuts_.ops();
  int64_t held = 0, rebuilt = 0, last_held = 0, previous = 0;
  for (const Recipe* recipe = cuts_.first(); recipe != nullptr; recipe = recipe->next) {
    for (const Value* value : recipe->outputs) {
      if (value->maker != recipe || value->bytes == 0 || !is_needed(*value)) continue;
      const int64_t bytes = value->bytes;
      const int64_t at_work = std::max((value->held ? 0 : rebuilt) + 3 * bytes,
                                       rebuilt + bytes + std::exchange(previous, bytes));
      if (const int64_t needed = fixed_bytes_ + held + at_work;
          needed > budget_ && last_held > oldest_) {
        bottleneck_ = {needed - budget_, last_held};
        return;
      }
      if (value->held) last_held = value->order;
      held += value->held ? bytes : 0;
      rebuilt = value->held ? 0 : rebuilt + bytes;
    }
  }
}

void Pool::add(Value& value) {
  if (value.bytes == 0) return;
  value.place_in_pool = held_.size();
  held_.push_back(value.shared_from_this());
  bytes_ += value.bytes;
}

void Pool::remove(Value& value) {
  if (value.bytes == 0) return;
  bytes_ -= value.bytes;
  held_.back()->place_in_pool = value.place_in_pool;
  std::swap(held_[value.place_in_pool], held_.back());
  held_.pop_back();
  if (!held_.empty()) return;
  ranking_.clear();
  allowance_ = 0;
}

void Pool::remove(Recipe& recipe) {
  cuts_.remove(recipe);
  // No step's choices depend on an earlier step, so a dry run makes the same.
  if (held_.empty() && (cuts_.last() == nullptr || cuts_.last()->node.inputs.empty()))
    is_pressed_ = has_dropped_ = false;
}

std::vector<Value*> Pool::held_in_order() const {
  std::vector<Value*> values;
  for (const std::shared_ptr<Value>& value : held_) {
    if (value->maker != nullptr) values.push_back(value.get());
  }
  std::ranges::sort(values, {}, &Value::order);
  return values;
}

double Pool::useful_share(const Value& value) const {
  const int64_t lacking = std::max(short_by_, relieves(value) ? bottleneck_.short_by : 0);
  const double average = static_cast<double>(bytes_) / static_cast<double>(held_.size());
  const double useful = static_cast<double>(lacking) + useful_surplus * average;
  return std::min(useful / static_cast<double>(value.bytes), 1.0);
}

double Pool::corrected(double price, const Value& value) const {
  const double newness = std::clamp(
      static_cast<double>(value.order - oldest_) / static_cast<double>(newest_ - oldest_ + 1), 0.0,
      1.0);
  const double result = price / useful_share(value) *
                        (1 + newest_surcharge * std::pow(newness, newness_power)) /
                        (relieves(value) ? relief_discount : 1) /
                        (value.hint == Value::Hint::drop ? in_region_discount : 1);
  // Corrections order the cheap values among themselves, but lift none above a cut.
  const double cut = Cuts::for_evenness * cuts_.usual_price();
  return price < cut && !is_offloading_ ? result * cut / (result + cut) : result;
}

std::optional<double> Pool::price(const Value& value) {
  double surcharge = value.surcharge / (value.surcharge < Cuts::for_need ? 1 : useful_share(value));
  if (!is_needed(value)) return surcharge * cuts_.usual_price();
  const std::optional<Ancestry> ancestry = ancestry_of_(value, longest_look);
  if (!ancestry) return std::nullopt;
  auto effort = static_cast<double>(ancestry->effort);
  // Where the look was cut short, the replays may go back to the tape's start.
  if (ancestry->recipes.size() == longest_look)
    effort = std::max(effort, static_cast<double>(cuts_.effort_up_to(*value.maker)));
  if (has_far_reader(value)) effort *= static_cast<double>(value.readers.size());
  if (value.was_rebuilt && (is_offloading_ || value.maker->place.op > last_cut_))
    surcharge += rebuilt_surcharge;
  if (value.hint == Value::Hint::keep) surcharge = std::max(surcharge, region_end_surcharge);
  const double own = corrected(effort / static_cast<double>(value.bytes), value);
  return (own + surcharge * cuts_.usual_price()) * (value.is_favoured ? favoured_factor : 1);
}

void Pool::rank_all() {
  ranking_.clear();
  allowance_ = 0;
  first_price_.reset();
  is_offloading_ = is_offloading(device_);
  const std::vector<Value*> values = held_in_order();
  if (values.empty()) return;
  counters.budget_steps += std::ssize(values);
  oldest_ = values.front()->order;
  newest_ = values.back()->order;
  find_bottleneck();
  const int64_t gradient = bytes_ / std::ssize(held_);
  Cuts::Room room{budget_ - (beside_replay_ > 0 ? beside_replay_ + gradient : fixed_bytes_),
                  -short_by_};
  for (const Value* value : values) room.now += frees_bytes(*value) ? value->bytes : 0;
  last_cut_ = cuts_.protect(values, room);
  for (Value* value : values) {
    if (const std::optional<double> asked = is_idle(*value) ? price(*value) : std::nullopt)
      ranking_.push_back({*asked, value->shared_from_this()});
  }
  std::make_heap(ranking_.begin(), ranking_.end());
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
    } else if (!is_needed(*first.value) || can_rebuild(*first.value)) {
      first_price_ = first_price_.value_or(*asked);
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
  if (!is_needed(*chosen)) return false;
  // Looking at all of them for every drop would take quadratic time.
  if (!std::exchange(has_dropped_, true)) return spare_pins_.release_idle(/*only_useless=*/true);
  const std::optional<Ancestry> ancestry = ancestry_of_(*chosen, longest_look);
  return ancestry && spare_pins_.release_useless(ancestry->recipes);
}

std::shared_ptr<Value> Pool::choose_by_price(std::optional<double> highest_price) {
  allowance_ += prices_per_drop;
  is_pressed_ |= !highest_price;
  // With a price, finding nothing is usual, and must not cost a new ranking each time.
  const bool is_renewed = allowance_ >= std::ssize(held_);
  if (is_renewed) rank_all();
  // An old ranking lacks the newest values, which may well cost less than a cut.
  constexpr double leeway = 1.25;
  const double below_a_cut = std::nextafter(Cuts::for_evenness * cuts_.usual_price(), 0);
  const double trusted = std::max(leeway * first_price_.value_or(0), below_a_cut);
  // What can be moved instead is never worth a cut, and so a second replay.
  const double highest = highest_price ? std::min(*highest_price, below_a_cut) : trusted;
  std::shared_ptr<Value> chosen = take_first(is_renewed && !highest_price ? HUGE_VAL : highest);
  if (!chosen && !highest_price && !is_renewed) {
    rank_all();
    chosen = take_first(INFINITY);
  }
  if (chosen)
    allowance_ += std::min(chosen->bytes / bytes_per_price, most_pairs / std::ssize(held_));
  return chosen;
}

std::shared_ptr<Value> Pool::choose_by_rule(const DropChoice& rule) {
  std::vector<Value*> candidates = held_in_order();
  std::erase_if(candidates, [&](const Value* value) {
    return !is_idle(*value) || !ancestry_of_(*value, longest_look);
  });
  while (!candidates.empty()) {
    const auto chosen = candidates.begin() + static_cast<ptrdiff_t>(ask(rule, candidates));
    if (can_rebuild(**chosen)) return (*chosen)->shared_from_this();
    candidates.erase(chosen);
  }
  return nullptr;
}

std::shared_ptr<Value> Pool::choose(int64_t short_by, int64_t budget,
                                    std::optional<double> highest_price) {
  budget_ = budget;
  short_by_ = short_by;
  const DropChoice* const rule = thread_state().drop_choice;
  const std::shared_ptr<Value> chosen =
      rule != nullptr ? choose_by_rule(*rule) : choose_by_price(highest_price);
  return chosen || highest_price ? chosen : last_resort();
}

}  // namespace encore::internal
