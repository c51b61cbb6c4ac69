#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <encore/autograd/tape_graph.h>

namespace encore {

/// Which values of a `TapeGraph` are in memory when. `Policy::plan` runs it. A value that is needed
/// and absent is rebuilt by replays, just before the backward that needs it.
struct TapePlan {
  /// `value` stays from the replays for the backward of op `first`, until that of op `last` has
  /// had what it needs. Backward goes down the ids, so `first` is not below `last`.
  struct Span {
    bool operator==(const Span&) const = default;
    int64_t value = 0, first = 0, last = 0;
  };
  bool operator==(const TapePlan&) const = default;

  /// The values that forward keeps. The tape holds no other when backward begins.
  std::vector<int64_t> keep{};
  /// Outside its spans, a value that has any is let go as soon as the replays have read it. A value
  /// without spans stays for as long as it is needed, once it is kept or rebuilt.
  std::vector<Span> spans{};
  /// If the plan would pass it, more is dropped, as by `Policy::budget`.
  std::optional<int64_t> budget{};
  /// What it was made for. If it is not empty, each op is checked against it.
  TapeGraph graph{};
};

/// The planner behind `Policy::best`. Absent if it finds no plan that fits.
std::optional<TapePlan> plan_tape(const TapeGraph& graph, int64_t budget);

/// No schedule that keeps the order of forward and of backward can redo fewer FLOPs in that budget.
/// Absent if none can fit at all.
std::optional<int64_t> least_recomputed_flops(const TapeGraph& graph, int64_t budget);

}  // namespace encore
