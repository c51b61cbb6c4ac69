#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include <encore/autograd/internal/keep/cuts.h>

namespace encore::internal {
namespace {

/// An edge over more ops is far too, which bounds the work of recording one.
constexpr int64_t longest_edge = 2048;
/// On a tape whose backward reads no more values than this, prices alone choose better.
constexpr int64_t few_values = 12;

/// Moves the end of the cuts that a value belongs to. `from` is at or after both ends.
void set_reach(Value& value, int64_t reach, Recipe& from) {
  const auto [low, high] = std::minmax(value.reach, reach);
  for (Recipe* each = from.previous; each && each->place.op >= low; each = each->previous) {
    if (each->place.op < high) each->cut_bytes += reach > value.reach ? value.bytes : -value.bytes;
  }
  value.reach = reach;
}

/// The cut after a recipe that has a held output.
struct Candidate {
  const Recipe* recipe;
  /// Of its values that are held. `cost` also counts those that are gone.
  double bytes, cost;
  /// Of all the held values up to it.
  double held_before;
  /// In usual prices.
  double surcharge = 0;
};

/// Chooses among the candidates, from the start of the tape.
///
/// At *level* 1, a segment is as long as backward can hold at once beside the cuts before it, so
/// each op is replayed once. If the cuts then use up the room before the tape ends, level 2 makes
/// each segment as long as level 1 could cover in all, and so on. That is revolve's binomial
/// schedule, and it does not depend on where the tape will end.
class Sweep {
 public:
  Sweep(std::vector<Candidate>& candidates, Place start, double tape_bytes, Cuts::Room room)
      : all_(candidates),
        start_(start),
        tape_bytes_(tape_bytes),
        room_(static_cast<double>(room.in_backward)),
        working_bytes_(static_cast<double>(std::max<int64_t>(room.in_backward - room.now, 0))) {}

  /// Returns the candidate with which the last segment of level 1 begins.
  size_t run() {
    size_t from = 0, last_segment = 0;
    int level = 1;
    double room = room_;
    for (bool is_last = true; from < all_.size();) {
      if (is_last) {  // the last segment of a level is a shorter tape, which may need a lower one
        for (level = 1; !covers(from, room, level);) level += 1 + level / 8;
      }
      const Pick cut = pick(from, all_.size(), length(from, room, level));
      mark(cut, Cuts::for_need * (1 + distance(from, cut.index) / cut.bytes));
      if (level > 1) {
        last_segment = spare_replays(from, cut.index, room);
      } else {
        even_out(from, cut);
        if (cut.is_last) break;
        last_segment = cut.index + 1;
      }
      from = cut.index + 1;
      room -= cut.bytes;
      is_last = from < all_.size() && distance(from, all_.size() - 1) <= length(from, room, level);
    }
    return last_segment;
  }

 private:
  struct Pick {
    size_t index = 0;
    double bytes = 0;
    /// The range that it was picked from reached the end.
    bool is_last = false;
  };

  /// From the cut before candidate `from`, in bytes that backward reads.
  double distance(size_t from, size_t to) const {
    const Place& begin = from > 0 ? all_[from - 1].recipe->place : start_;
    return static_cast<double>(all_[to].recipe->place.bytes - begin.bytes);
  }

  /// The one within `length` that covers the most tape for its cost, or else the next.
  Pick pick(size_t from, size_t end, double length) const {
    Pick best;
    double best_score = -1;
    size_t i = from;
    for (; i < end && (i == from || distance(from, i) <= length); ++i) {
      const double score = distance(from, i) / all_[i].cost;
      if (score < best_score) continue;
      best_score = score;
      best = {i, all_[i].bytes};
    }
    counters.budget_steps += static_cast<int64_t>(i - from);
    best.is_last = i == end;
    return best;
  }

  /// The longest segment that `room` can take backward through at a level.
  double length(size_t from, double room, int level) const {
    if (level == 1) return std::max(room, 0.0);
    const double width = pick(from, all_.size(), room).bytes;
    const double slots = std::max(room / width, 2.0);
    double bytes = slots * width;
    for (int more = 1; more < level; ++more) bytes *= (slots + more) / (more + 1);
    return bytes;
  }

  /// Whether segments of a level reach the end, with room left for one more cut.
  bool covers(size_t from, double room, int level) const {
    while (from < all_.size()) {
      const Pick cut = pick(from, all_.size(), length(from, room, level));
      if (cut.is_last) break;
      if (room -= cut.bytes; room < working_bytes_ + cut.bytes) return false;
      from = cut.index + 1;
    }
    return true;
  }

  void mark(const Pick& cut, double surcharge) {
    all_[cut.index].surcharge = std::max(all_[cut.index].surcharge, surcharge);
  }

  /// Inside a segment that is replayed more than once, each cut that stays spares a replay of the
  /// ops since the one before it.
  size_t spare_replays(size_t from, size_t end, double room) {
    while (from < end) {
      const Pick cut = pick(from, end + 1, room);
      if (cut.index == end) break;
      mark(cut, Cuts::for_sparing + distance(from, cut.index) / cut.bytes);
      room -= cut.bytes;
      from = cut.index + 1;
    }
    return from;
  }

  /// A segment that needs all the room would push every other value out when backward rebuilds it.
  /// So it is divided into parts that fit what is free by then. Near the tape's end that is
  /// nothing, and the parts are as long as those of √n checkpoints.
  void even_out(size_t from, const Pick& last) {
    constexpr double share_of_free = 0.7;
    const double shortest = std::sqrt(2 * last.bytes * tape_bytes_);
    while (from < last.index) {
      const double free = room_ - (from > 0 ? all_[from - 1].held_before : 0);
      const Pick cut = pick(from, last.index + 1, std::max(shortest, share_of_free * free));
      if (cut.is_last) break;
      mark(cut, Cuts::for_evenness);
      from = cut.index + 1;
    }
  }

  std::vector<Candidate>& all_;
  Place start_;
  double tape_bytes_, room_;
  /// The part of the room that the ops at work take, and cuts cannot.
  double working_bytes_;
};

std::vector<Candidate> candidates_of(std::span<Value* const> held) {
  // What the program holds has readers yet to come. It is taken to cross this many ops.
  constexpr int64_t likely_reach = 64;
  constexpr double lack_weight = 16;
  std::vector<Candidate> found;
  std::priority_queue<std::array<int64_t, 3>> crossing;  // minus the reach, bytes, likely bytes
  int64_t bytes = 0, likely = 0, all = 0;
  for (const Value* value : held) {
    const Recipe& maker = *value->maker;
    const int64_t op = maker.place.op;
    all += is_needed(*value) ? value->bytes : 0;
    const bool is_in_hand = value->held.use_count() > 1 && !value->was_rebuilt;
    if (value->reach == op && !is_in_hand) continue;
    for (; !crossing.empty() && -crossing.top()[0] <= op; crossing.pop()) {
      bytes -= crossing.top()[1];
      likely -= crossing.top()[2];
    }
    if (value->reach > op) crossing.push({-value->reach, value->bytes, 0});
    if (is_in_hand) crossing.push({-op - likely_reach, 0, value->bytes});
    bytes += value->reach > op ? value->bytes : 0;
    likely += is_in_hand ? value->bytes : 0;
    if (!found.empty() && found.back().recipe == &maker) found.pop_back();
    const auto gone = static_cast<double>(std::max<int64_t>(maker.cut_bytes - bytes, 0));
    found.push_back({&maker, static_cast<double>(std::max(bytes, likely)),
                     static_cast<double>(bytes + likely) + lack_weight * gone,
                     static_cast<double>(all)});
  }
  return found;
}

/// Whether the next op makes `later` from a saved value of `earlier`, without a product, as a norm
/// makes its result. Then `earlier` does all that `later` could.
bool stands_in_for(const Candidate& earlier, const Candidate& later) {
  const Recipe &first = *earlier.recipe, &second = *later.recipe;
  return first.next == &second && second.node.flops == 0 && earlier.cost <= later.cost &&
         first.outputs[0]->is_read_by_backward;
}

/// Leaves out each one that has a much better one nearby.
std::vector<Candidate> narrow_ones(const std::vector<Candidate>& all) {
  constexpr size_t neighbours = 12;
  constexpr double wider = 1.25;
  constexpr double nearby = 4;  // bytes of tape for each byte of its cost
  std::vector<Candidate> narrow;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!narrow.empty() && stands_in_for(narrow.back(), all[i])) continue;
    const auto is_better = [&](const Candidate& other) {
      const int64_t apart = std::abs(other.recipe->place.bytes - all[i].recipe->place.bytes);
      return other.cost * wider < all[i].cost && static_cast<double>(apart) <= nearby * all[i].cost;
    };
    const size_t first = i - std::min(i, neighbours),
                 end = std::min(i + neighbours + 1, all.size());
    if (std::ranges::none_of(std::span(all).subspan(first, end - first), is_better))
      narrow.push_back(all[i]);
  }
  return narrow;
}

}  // namespace

void Cuts::append(Recipe& recipe, int64_t room) {
  recipe.previous = std::exchange(last_, &recipe);
  (recipe.previous != nullptr ? recipe.previous->next : first_) = &recipe;
  Place& place = recipe.place = recipe.previous != nullptr ? recipe.previous->place : Place();
  ++place.op;
  place.effort += recipe.effort;
  for (Value* value : recipe.read) {
    if (std::exchange(value->is_read_by_backward, true) || value->bytes == 0) continue;
    ++place.values;
    place.bytes += value->bytes;
  }
  for (Value* output : recipe.outputs) {
    if (output->maker == &recipe) output->reach = place.op;
  }
  for (Value* input : recipe.inputs) {
    if (input == nullptr || input->readers.empty() || input->readers.back() != &recipe) continue;
    const Place& made = input->maker->place;
    if (place.op - made.op <= longest_edge && recipe.previous->place.bytes - made.bytes <= room)
      set_reach(*input, place.op, recipe);
  }
}

void Cuts::remove(Recipe& recipe) {
  for (Value* input : recipe.inputs) {
    if (input == nullptr || input->maker == nullptr || input->reach != recipe.place.op) continue;
    const auto later = std::ranges::upper_bound(input->readers, recipe.place.op, {},
                                                [](const Recipe* each) { return each->place.op; });
    set_reach(*input, (later != input->readers.begin() ? later[-1] : input->maker)->place.op,
              recipe);
  }
  (recipe.previous != nullptr ? recipe.previous->next : first_) = recipe.next;
  (recipe.next != nullptr ? recipe.next->previous : last_) = recipe.previous;
}

Place Cuts::start() const { return first_->place.op == 1 ? Place() : first_->place; }

double Cuts::usual_price() const {
  if (last_ == nullptr) return 1;
  return static_cast<double>(last_->place.effort - start().effort + 1) /
         static_cast<double>(last_->place.bytes - start().bytes + 1);
}

int64_t Cuts::protect(std::span<Value* const> held, Room room) const {
  for (Value* value : held) value->surcharge = 0;
  if (held.empty() || last_->place.values - start().values <= few_values) return INT64_MAX;
  std::vector<Candidate> all = narrow_ones(candidates_of(held));
  const auto tape_bytes = static_cast<double>(last_->place.bytes - start().bytes);
  const size_t last_segment = Sweep(all, start(), tape_bytes, room).run();
  const int64_t last_cut = last_segment > 0 ? all[last_segment - 1].recipe->place.op : 0;
  std::erase_if(all, [](const Candidate& each) { return each.surcharge == 0; });

  auto next = all.begin();
  int64_t effort_at_cut = start().effort;
  for (Value* value : held) {
    const Recipe& maker = *value->maker;
    for (; next != all.end() && next->recipe->place.op < maker.place.op; ++next)
      effort_at_cut = next->recipe->place.effort;
    for (auto cut = next; cut != all.end() && cut->recipe->place.op < value->reach; ++cut)
      value->surcharge = std::max(value->surcharge, cut->surcharge);
    // A far reader would have the segment replayed once more, up to it.
    if (has_far_reader(*value) && std::ranges::any_of(maker.inputs, std::identity())) {
      value->surcharge += static_cast<double>(maker.place.effort - effort_at_cut) /
                          static_cast<double>(value->bytes) / usual_price();
    }
  }
  return last_cut;
}

}  // namespace encore::internal
