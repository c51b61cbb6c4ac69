#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <encore/autograd/internal/keep/pool.h>
#include <encore/autograd/tape_graph.h>

namespace encore::internal {

/// A step's values that are a pool's, by id. The rest are null.
using StepValues = std::vector<std::shared_ptr<Value>>;

/// Without what is measured or known only later.
TapeGraph::Op outline_of(const Node& node, const StepValues& values);

/// Writes down a step under a budget as a `TapeGraph`. What the budget drops changes nothing in it.
/// Every call needs the pool's lock.
class GraphWriter {
 public:
  GraphWriter(Pool& pool, const StepValues& values);

  void begin_op();
  void note_recorded(const Node& node);
  void note_allocation(int64_t live_bytes);
  void begin_pass();
  void before_rebuild(const Node& node);
  void before_backward() { measure_into(&graph_.backward.back().during_bytes); }
  void after_backward() { measure_into(&graph_.backward.back().after_bytes); }
  TapeGraph finish() { return std::move(graph_); }

 private:
  /// A value that the program held when it was last looked at.
  struct InHand {
    int64_t id;
    /// Zero if the pool held it too.
    int64_t loose_bytes = 0;
  };

  /// No tensor says when it is let go of, so it looks: at the newest, and at some others in turn.
  void look_at_hands(size_t count);
  int64_t other_bytes(int64_t live_bytes);
  int64_t other_bytes_now();
  void measure_into(int64_t* peak);

  Pool& pool_;
  const StepValues& values_;
  TapeGraph graph_;
  std::vector<InHand> in_hand_;
  size_t turn_ = 0;
  int64_t loose_bytes_ = 0;
  /// What the pool holds for other steps.
  int64_t foreign_bytes_;
  /// The most other bytes since the latest op was recorded, and since the running one began.
  int64_t forward_peak_ = 0, op_peak_ = 0, op_start_ = 0;
  bool has_watched_op_ = false;
  /// Where allocations count. Null during replays.
  int64_t* peak_ = &op_peak_;
};

}  // namespace encore::internal
