#include <algorithm>
#include <cmath>
#include <random>

#include <encore/autograd/internal/plan/min_cut.h>
#include <encore/autograd/internal/plan/planner.h>

namespace encore::internal {
namespace {

/// Beyond this many ops, cuts take too long and single swaps gain too little.
constexpr int64_t longest_tape = 6000;

struct Start {
  Holds holds;
  Simulation::Outcome outcome;
  double price = 0;
};

/// What is worth keeping at `price` FLOPs a byte. An earlier value is in memory for longer, so it
/// is charged up to `tilt` times more. That also lets equal layers go one at a time.
Holds worth_keeping(const TapeGraph& graph, double price, double tilt) {
  std::vector<double> costs, charges;
  std::vector<bool> is_needed(graph.values.size());
  for (const TapeGraph::Op& op : graph.ops) {
    const int64_t effort = op.flops + effort_of_writing(op.own_bytes);
    costs.push_back(op.is_replayable ? static_cast<double>(effort) : INFINITY);
  }
  for (const TapeGraph::Value& value : graph.values) {
    const double earliness = 1 - static_cast<double>(value.op) / static_cast<double>(costs.size());
    const double charge = price * static_cast<double>(value.bytes) * (1 + tilt * earliness);
    charges.push_back(value.released_at == value.never ? 0 : charge);
  }
  for (const TapeGraph::Backward& stage : graph.backward) {
    for (const int64_t value : stage.reads) is_needed[value] = true;
  }
  const KeepOrReplay choice(graph, costs, charges, is_needed);
  Holds holds;
  for (int64_t value = 0; value < std::ssize(charges); ++value)
    holds.push_back(choice.keeps(value) ? from_forward : once_rebuilt);
  return holds;
}

/// The lowest price whose set fits, or else the set that comes nearest.
std::optional<Start> first_set(Search& search, double tilt) {
  // A higher price drops whole stretches, which take more room to rebuild. So it is raised in
  // steps.
  constexpr double lowest_price = 1e-3, highest_price = 1e7, step = 2;
  constexpr int halvings = 7;
  std::optional<Start> best;
  const auto fits = [&](double price) {
    Holds holds = worth_keeping(search.graph(), price, tilt);
    const std::optional<Simulation::Outcome> outcome = search.attempt(holds);
    if (!outcome) return false;
    const bool is_within = outcome->peak_bytes <= search.budget();
    if (!best || is_within || outcome->peak_bytes < best->outcome.peak_bytes)
      best = {std::move(holds), *outcome, price};
    return is_within;
  };
  double high = lowest_price;
  while (high < highest_price && !fits(high)) high *= step;
  double low = high / step;
  for (int i = 0; i < halvings && high < highest_price; ++i) {
    const double middle = std::sqrt(low * high);
    (fits(middle) ? high : low) = middle;
  }
  return best;
}

/// Simulated annealing. A move changes how the outputs of an op or two are held. A set that does
/// not fit is fined for each byte over, so that the search can pass through it.
void refine(Search& search, Start current, int64_t work) {
  const TapeGraph& graph = search.graph();
  std::vector<int64_t> movable;
  double bytes = 0;
  for (int64_t op = 0; op < std::ssize(graph.ops); ++op) {
    int64_t made = 0;
    for (const int64_t output : graph.ops[op].outputs) made += graph.values[output].bytes;
    if (made > 0 && graph.ops[op].is_replayable) movable.push_back(op);
    bytes += static_cast<double>(made);
  }
  if (movable.empty()) return;
  // At first, a move that costs a twentieth of an average value is often taken.
  const double first_heat = 0.05 * current.price * bytes / static_cast<double>(movable.size());
  double progress = 0;
  const auto cost = [&](const Simulation::Outcome& outcome) {
    const int64_t over = std::max<int64_t>(outcome.peak_bytes - search.budget(), 0);
    return static_cast<double>(outcome.effort) +
           (2 + 16 * progress * progress) * current.price * static_cast<double>(over);
  };

  std::mt19937 random;  // NOLINT(cert-msc51-cpp): a dry run must make the same plan
  Holds holds;
  const auto change = [&](int64_t op, bool keeps) {
    const int32_t other = random() % 4 == 0 && graph.ops[op].flops == 0 ? never_held : once_rebuilt;
    for (const int64_t output : graph.ops[op].outputs) holds[output] = keeps ? from_forward : other;
  };
  const auto is_kept = [&](int64_t op) { return holds[graph.ops[op].outputs[0]] == from_forward; };
  for (const int64_t begin = search.work(); progress < 1;
       progress = static_cast<double>(search.work() - begin) / static_cast<double>(work)) {
    holds = current.holds;
    const size_t first = random() % movable.size();
    const bool keeps = !is_kept(movable[first]) && random() % 8 != 0;
    change(movable[first], keeps);
    // Half of the moves make up for it: with a neighbour, or anywhere.
    const auto kind = random() % 4;
    for (int tries = 0; kind < 2 && tries < 8; ++tries) {
      const size_t near = first + movable.size() + random() % 9 - 4;
      const int64_t op = movable[(kind == 0 ? near : random()) % movable.size()];
      if (op == movable[first] || is_kept(op) != keeps) continue;
      change(op, !keeps);
      break;
    }
    const std::optional<Simulation::Outcome> outcome = search.attempt(holds);
    const double chance = (static_cast<double>(random()) + 1) / 0x1p32;
    if (outcome &&
        cost(*outcome) <= cost(current.outcome) - first_heat * (1 - progress) * std::log(chance)) {
      std::swap(current.holds, holds);
      current.outcome = *outcome;
    }
  }
}

}  // namespace

void try_keeping_sets(Search& search) {
  const int64_t ops = std::ssize(search.graph().ops);
  if (ops > longest_tape) return;
  std::optional<Start> best;
  const auto rank = [&](const Start& start) {
    return std::pair(std::max(start.outcome.peak_bytes, search.budget()), start.outcome.effort);
  };
  for (const double tilt : {0.1, 2.0}) {
    std::optional<Start> start = first_set(search, tilt);
    if (start && (!best || rank(*start) < rank(*best))) best = std::move(start);
  }
  constexpr int64_t most_work = 30'000'000, tries_for_each_op = 60, events_for_each_op = 4;
  if (best)
    refine(search, std::move(*best),
           std::min(most_work, tries_for_each_op * ops * events_for_each_op * ops));
}

}  // namespace encore::internal
