#pragma once

#include <cstdint>
#include <optional>

#include <encore/autograd/internal/plan/simulation.h>

// The planner tries two kinds of plan on paper, and takes the best that fits.

namespace encore::internal {

class Search {
 public:
  /// A plan that takes more than `most_effort` is of no interest.
  Search(const TapeGraph& graph, int64_t budget, int64_t most_effort)
      : simulation_(graph), budget_(budget), most_effort_(most_effort) {}

  const TapeGraph& graph() const { return simulation_.graph(); }
  int64_t budget() const { return budget_; }
  int64_t work() const { return simulation_.work(); }
  /// Remembers it if it is the best so far. Absent if it takes too much effort.
  std::optional<Simulation::Outcome> attempt(const Holds& holds);
  std::optional<TapePlan> best_plan();
  /// Of that plan.
  int64_t flops() const { return best_.flops; }

 private:
  Simulation simulation_;
  int64_t budget_, most_effort_;
  Holds best_holds_;
  Simulation::Outcome best_{INT64_MAX, INT64_MAX};
};

/// Plans that replay each product at most once, and choose the values to keep by what they cost.
void try_keeping_sets(Search& search);
/// Revolve's schedules, over the tape's narrowest cuts. They may replay an op many times.
void try_binomial_schedules(Search& search);

/// Absent unless it redoes fewer FLOPs than that.
std::optional<TapePlan> plan_better_than(int64_t flops, const TapeGraph& graph, int64_t budget);

}  // namespace encore::internal
