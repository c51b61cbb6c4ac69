#include <algorithm>
#include <tuple>

#include <encore/autograd/internal/plan/planner.h>

namespace encore {
namespace internal {

std::optional<Simulation::Outcome> Search::attempt(const Holds& holds) {
  const std::optional<Simulation::Outcome> outcome = simulation_.run(holds, most_effort_);
  if (outcome && outcome->peak_bytes <= budget_ && outcome->effort < best_.effort) {
    best_ = *outcome;
    best_holds_ = holds;
  }
  return outcome;
}

std::optional<TapePlan> Search::best_plan() {
  if (best_.effort == INT64_MAX) return std::nullopt;
  TapePlan plan = simulation_.plan(best_holds_);
  plan.budget = budget_;
  plan.graph = graph();
  return plan;
}

std::optional<TapePlan> plan_better_than(int64_t flops, const TapeGraph& graph, int64_t budget) {
  constexpr double most_forwards = 64;
  double forward_flops = 1, writing = 0;
  for (const TapeGraph::Op& op : graph.ops) forward_flops += static_cast<double>(op.flops);
  for (const TapeGraph::Value& value : graph.values)
    writing += static_cast<double>(effort_of_writing(value.bytes));
  // Some slack lets a search pass through plans that are worse.
  const double forwards = std::min(2 + static_cast<double>(flops) / forward_flops, most_forwards);
  Search search(graph, budget,
                static_cast<int64_t>(std::min(forwards * (forward_flops + writing), 4e18)));
  const auto all_kept = search.attempt(Holds(graph.values.size(), from_forward));
  if (all_kept && all_kept->peak_bytes > budget) {
    try_binomial_schedules(search);
    try_keeping_sets(search);
  }
  return search.flops() < flops ? search.best_plan() : std::nullopt;
}

}  // namespace internal

std::optional<TapePlan> plan_tape(const TapeGraph& graph, int64_t budget) {
  internal::check_graph(graph);
  return internal::plan_better_than(INT64_MAX, graph, budget);
}

}  // namespace encore
