#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// A node whose backward is to run, and the inputs whose gradients are wanted from it.
struct Task {
  std::shared_ptr<Node> node;
  Needs needs;
  Reads reads;
};

/// A whole backward pass, worked out before any of it runs: each task in turn, after the replays
/// that rebuild what it reads. Nodes that were recorded under a budget find their own values.
struct Schedule {
  static constexpr int32_t no_value = -1;

  struct Step {
    /// The node to replay. Null for the backward of the next task.
    std::shared_ptr<Node> replayed;
    /// Where its entries start in `uses`: one for each input of the node, then for each output.
    size_t first_use;
  };
  /// A value that no edge pins for its readers. It is let go when the last of them has taken it.
  struct Value {
    /// Empty until a replay makes it, unless it was still alive when the pass began.
    Pin pin;
    int32_t readers = 0;
  };

  std::vector<Step> steps;
  /// The index in `values` that a step reads or, for a replay's outputs, makes.
  std::vector<int32_t> uses;
  std::vector<Value> values;
};

/// `tasks` are in falling order of sequence.
Schedule make_schedule(const std::vector<Task>& tasks);

}  // namespace encore::internal
