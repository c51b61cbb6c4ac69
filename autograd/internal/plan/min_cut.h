#pragma once

#include <cstdint>
#include <vector>

#include <encore/autograd/tape_graph.h>

namespace encore::internal {

/// Each value that is needed must be kept, at a charge, or its op replayed, at a cost. A replay
/// makes the op's inputs needed. The cheapest choice is a minimum cut in a network, so this is
/// exact.
class KeepOrReplay {
 public:
  /// An op's cost and a value's charge. Infinity rules that choice out.
  KeepOrReplay(const TapeGraph& graph, const std::vector<double>& costs,
               const std::vector<double>& charges, const std::vector<bool>& is_needed);

  /// It is the value of a flow, and so never above the true least, but for rounding.
  double total() const { return total_; }
  bool replays(int64_t op) const { return depths_[op] >= 0; }
  bool keeps(int64_t value) const {
    return depths_[first_value_ + value] >= 0 && !replays(graph_.values[value].op);
  }

 private:
  struct Arc {
    int32_t to, next;
    double spare;
  };
  void connect(int64_t from, int64_t to, double capacity);
  bool find_depths();
  void push_along_depths();

  const TapeGraph& graph_;
  /// The nodes are the ops, the values, the source and the sink.
  int32_t first_value_, source_, sink_;
  /// Arc `i ^ 1` is the reverse of arc `i`.
  std::vector<Arc> arcs_;
  std::vector<int32_t> first_arcs_, depths_;
  double total_ = 0;
};

}  // namespace encore::internal
