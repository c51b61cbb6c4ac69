#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <encore/core/dtype.h>
#include <encore/core/shape.h>

namespace encore {

/// One training step as a budget sees it. Ops and values are listed by their ids, as in
/// `ValueInfo`. At any moment, the device's live bytes are those of the values in memory, and the
/// *other bytes*: weights, gradients, optimizer state, inputs and what the running op has made.
struct TapeGraph {
  struct Value {
    static constexpr int64_t never = -1;
    bool operator==(const Value&) const = default;

    /// Its maker.
    int64_t op = 0;
    /// Zero for a view. No op names one as an input: it names the value whose bytes it has.
    int64_t bytes = 0;
    Shape shape{};
    DType dtype = DType::f32;
    /// The first op during which the program no longer holds it, or the number of ops if that is
    /// when backward begins. Until then it is in memory under any plan.
    int64_t released_at = never;
  };

  struct Op {
    bool operator==(const Op&) const = default;

    std::string name, module;
    int64_t flops = 0;
    std::vector<int64_t> inputs{}, outputs{};
    /// False if, say, a constant that it read has been overwritten.
    bool is_replayable = false;
    /// The most other bytes during its forward, and how many of those it allocated itself. Both
    /// include its outputs.
    int64_t forward_bytes = 0, own_bytes = 0;
  };

  struct Backward {
    bool operator==(const Backward&) const = default;

    int64_t op = 0;
    /// These must be in memory together while it runs. Replays just before it make what is not.
    std::vector<int64_t> reads{};
    /// Other bytes: during those replays, without their `own_bytes`; the most while it runs; and
    /// the most while its gradients are added to others, when it no longer needs what it read.
    int64_t before_bytes = 0, during_bytes = 0, after_bytes = 0;
  };

  bool operator==(const TapeGraph&) const = default;

  std::vector<Op> ops;
  std::vector<Value> values;
  /// In the order in which they run.
  std::vector<Backward> backward;
  /// Of the other bytes, constants that only a replay would read. A budget may give them up.
  int64_t spare_bytes = 0;
};

/// Calls `step`, which runs a forward and its `backward`, under a budget with no limit of its own.
/// On `meta()` that takes no memory, and gives the same graph.
TapeGraph record_graph(const std::function<void()>& step);

}  // namespace encore
