#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <encore/autograd/internal/plan/graph_writer.h>
#include <encore/autograd/plan.h>

namespace encore::internal {

/// Holds a step's values, and lets them go, as a plan says. Every call needs the pool's lock. Those
/// that return a text say there where the plan does not fit the tape, and leave it empty if it
/// does.
class Follower {
 public:
  Follower(std::shared_ptr<const TapePlan> plan, const StepValues& values);

  std::string note_recorded(const Node& node);
  std::string begin_pass(int64_t ops);
  void before_rebuild(int64_t op);
  void before_backward();
  /// Leaves the values to the budget.
  void stop();

 private:
  Value* find(int64_t id) const;

  std::shared_ptr<const TapePlan> plan_;
  const StepValues& values_;
  /// Sorted.
  std::vector<int64_t> keep_;
  /// The spans that have yet to begin, and to end, with the next at the back.
  std::vector<TapePlan::Span> starts_, ends_;
  std::vector<Value*> ending_;
};

}  // namespace encore::internal
