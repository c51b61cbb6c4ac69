#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <encore/autograd/plan.h>

namespace encore::internal {

/// A replay's *effort* is its FLOPs and this, which is so little that any product costs more than a
/// run of ops without one.
constexpr int64_t effort_of_writing(int64_t bytes) { return (bytes + 255) / 256; }

/// Throws unless every id in it names an op or a value, in an order that a tape could have.
void check_graph(const TapeGraph& graph);

/// For each value: once it is made at this stage or a later one, it stays until its last use. Stage
/// `s` is `TapeGraph::backward[s]`, with the replays before it.
using Holds = std::vector<int32_t>;
constexpr int32_t from_forward = -1, once_rebuilt = 0, never_held = INT32_MAX;

/// Goes through a step on paper.
class Simulation {
 public:
  struct Outcome {
    int64_t flops = 0, effort = 0, peak_bytes = 0;
  };

  explicit Simulation(const TapeGraph& graph);
  const TapeGraph& graph() const { return graph_; }

  /// Absent if the effort passes `most_effort`.
  std::optional<Outcome> run(const Holds& holds, int64_t most_effort);
  /// The plan that makes the tape do the same.
  TapePlan plan(const Holds& holds);
  /// The ops and backwards that all runs have gone through, which measures their time.
  int64_t work() const { return work_; }

 private:
  /// A stay of a value in memory, by events and by stages.
  struct Life {
    int32_t begin = 0, last_use = 0, first_stage = 0, last_stage = 0;
    bool is_open = false;
  };

  int32_t add_event(int64_t other_bytes);
  void use(const std::vector<int64_t>& values, int32_t event, int32_t stage);
  void close(int64_t value);
  void find_replays(const std::vector<int64_t>& reads, int32_t stage);

  const TapeGraph& graph_;
  std::vector<int64_t> efforts_;
  int64_t work_ = 0;
  // Of one run:
  std::vector<Life> lives_;
  /// For each event, the change in live bytes since the one before.
  std::vector<int64_t> changes_;
  std::vector<int32_t> replayed_at_, replays_, passing_;
  /// Set by `plan`.
  std::vector<std::pair<int64_t, Life>>* used_lives_ = nullptr;
};

}  // namespace encore::internal
