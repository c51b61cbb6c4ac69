#include <algorithm>
#include <numeric>
#include <utility>

#include <encore/autograd/internal/plan/planner.h>

// Griewank and Walther's revolve. The tape is divided at narrow cuts into *steps*, and a *snapshot*
// is the values that cross such a cut. With c snapshots, and each step run r more times at most,
// backward can get through (c + r)! / (c! r!) steps.

namespace encore::internal {
namespace {

/// Only as far as it matters: it stops growing beyond any tape's length.
int64_t steps_within(int64_t snapshots, int64_t repeats) {
  int64_t steps = repeats < 0 ? 0 : 1;
  for (int64_t r = 1; r <= repeats && steps < INT32_MAX; ++r) steps = steps * (snapshots + r) / r;
  return steps;
}

class Chain {
 public:
  explicit Chain(const TapeGraph& graph)
      : graph_(graph), ops_(std::ssize(graph.ops)), reach_(graph.values.size()) {
    std::vector<bool> is_needed(graph.values.size());
    for (const TapeGraph::Backward& stage : graph.backward) {
      for (const int64_t value : stage.reads) is_needed[value] = true;
    }
    const int64_t longest_edge = std::max<int64_t>(64, ops_ / 16);
    for (int64_t op = ops_ - 1; op >= 0; --op) {
      const auto needs = [&](int64_t value) { return is_needed[value]; };
      if (std::ranges::none_of(graph.ops[op].outputs, needs)) continue;
      for (const int64_t input : graph.ops[op].inputs) {
        is_needed[input] = true;
        if (op - graph.values[input].op > longest_edge) {
          far_.push_back(input);
        } else {
          reach_[input] = std::max(reach_[input], op);
        }
      }
    }
    widths_.resize(ops_ + 1);
    for (size_t value = 0; value < reach_.size(); ++value) {
      if (reach_[value] == 0) continue;
      widths_[graph.values[value].op + 1] += graph.values[value].bytes;
      widths_[reach_[value] + 1] -= graph.values[value].bytes;
    }
    std::partial_sum(widths_.begin(), widths_.end(), widths_.begin());
  }

  /// The width that a share of the cuts is within.
  int64_t width_at(double share) const {
    std::vector<int64_t> sorted = widths_;
    std::ranges::sort(sorted);
    return sorted[static_cast<size_t>(share * static_cast<double>(ops_))];
  }

  /// Steps begin at cuts of at most `width`. Of those with no product between them, it takes the
  /// first or the last. Then every `group` steps are joined. Returns the number of steps.
  int64_t divide(int64_t width, bool takes_last, int64_t group) {
    std::vector<int64_t> cuts{0};
    bool has_product = false;
    for (int64_t op = 1; op < ops_; ++op) {
      has_product |= graph_.ops[op - 1].flops > 0;
      if (widths_[op] > width || widths_[op] == 0) continue;
      if (std::exchange(has_product, false)) {
        cuts.push_back(op);
      } else if (takes_last && cuts.size() > 1) {
        cuts.back() = op;
      }
    }
    if (!has_product && cuts.size() > 1) cuts.pop_back();
    begins_.clear();
    for (size_t i = 0; i < cuts.size(); i += group) begins_.push_back(cuts[i]);
    begins_.push_back(ops_);
    return std::ssize(begins_) - 1;
  }

  /// With that many snapshots beside the tape's start.
  Holds schedule(int64_t snapshots) {
    const int64_t steps = std::ssize(begins_) - 1;
    snapshot_from_.assign(steps + 1, never_held);
    reverse(0, steps, snapshots + 1);
    Holds holds;
    int64_t step = 0;
    for (size_t value = 0; value < reach_.size(); ++value) {
      while (begins_[step + 1] <= graph_.values[value].op) ++step;
      int32_t& hold = holds.emplace_back(first_stage(step));
      for (int64_t cut = step + 1; begins_[cut] <= reach_[value]; ++cut)
        hold = std::min(hold, snapshot_from_[cut]);
    }
    for (const int64_t value : far_) holds[value] = from_forward;
    return holds;
  }

 private:
  /// With which backward begins on a step.
  int32_t first_stage(int64_t step) const {
    if (begins_[step + 1] == ops_) return from_forward;
    const auto is_later = [&](const auto& stage) { return stage.op >= begins_[step + 1]; };
    return static_cast<int32_t>(std::ranges::partition_point(graph_.backward, is_later) -
                                graph_.backward.begin());
  }

  /// Takes backward from the end of step `end - 1` to the snapshot at `begin`, which is one of
  /// `snapshots`. The last snapshot of each run is the input of the step that is then reversed.
  void reverse(int64_t begin, int64_t end, int64_t snapshots) {
    struct Part {
      int64_t begin, end, snapshots;
    };
    for (std::vector<Part> parts{{begin, end, snapshots}}; !parts.empty();) {
      const Part part = parts.back();
      parts.pop_back();
      const int64_t steps = part.end - part.begin;
      if (steps <= 1) continue;
      int64_t advance = steps - 1;
      if (part.snapshots > 1) {
        int64_t repeats = 1;
        while (steps_within(part.snapshots, repeats) < steps) ++repeats;
        advance = std::min(steps_within(part.snapshots, repeats - 1),
                           steps - steps_within(part.snapshots - 1, repeats - 1));
      }
      snapshot_from_[part.begin + advance] = first_stage(part.end - 1);
      parts.push_back({part.begin, part.begin + advance, part.snapshots});
      parts.push_back({part.begin + advance, part.end, part.snapshots - 1});
    }
  }

  const TapeGraph& graph_;
  int64_t ops_;
  /// For each value, the last op nearby whose replay may need it. Those that one far away may need
  /// are kept throughout.
  std::vector<int64_t> reach_, far_;
  /// Of the cut before each op.
  std::vector<int64_t> widths_;
  /// The first op of each step, and then the number of ops.
  std::vector<int64_t> begins_;
  /// For the snapshot before each step, as in `Holds`.
  std::vector<int32_t> snapshot_from_;
};

/// Searches for the most snapshots that fit. False if no number does.
bool try_snapshots(Search& search, Chain& chain, int64_t steps, int64_t width) {
  int64_t fits = -1, fails = std::min(steps, search.budget() / width + 1);
  bool has_fitted = false;
  while (fits + 1 < fails) {
    const int64_t snapshots = std::midpoint(fits, fails);
    const auto outcome = search.attempt(chain.schedule(snapshots));
    (outcome && outcome->peak_bytes > search.budget() ? fails : fits) = snapshots;
    has_fitted |= outcome && outcome->peak_bytes <= search.budget();
  }
  return has_fitted;
}

}  // namespace

void try_binomial_schedules(Search& search) {
  constexpr int64_t most_work = 40'000'000;
  Chain chain(search.graph());
  int64_t tried = 0;
  for (const double share : {0.05, 0.25}) {
    const int64_t width = chain.width_at(share);
    if (std::exchange(tried, width) == width) continue;
    for (const bool takes_last : {false, true}) {
      for (int64_t group = 1; search.work() < most_work; group *= 2) {
        const int64_t steps = chain.divide(width, takes_last, group);
        if (steps < 2 || !try_snapshots(search, chain, steps, width)) break;
      }
    }
  }
}

}  // namespace encore::internal
