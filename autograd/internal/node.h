#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <encore/autograd/hooks.h>
#include <encore/autograd/internal/gradient.h>
#include <encore/autograd/op.h>
#include <encore/core/internal/small_blocks.h>
#include <encore/core/internal/tensor_data.h>

// The tape. A tensor owns its node and a node owns the nodes of its inputs.

namespace encore::internal {

struct Recipe;
struct Region;
struct Value;
/// A module's dotted name. Null where nothing observes.
using Label = std::shared_ptr<const std::string>;
inline std::string_view text_of(const Label& label) { return label ? *label : std::string_view(); }
using Hooks = std::vector<std::shared_ptr<GradHook>>;

/// What autograd knows of a tensor.
struct AutogradData {
  /// The op that made it, and which of its outputs it is. Null for a leaf.
  std::shared_ptr<Node> node;
  size_t index = 0;
  bool requires_grad = false;
  /// Its module keeps it alive, so pinning it costs nothing.
  bool is_parameter = false;
  // Of a leaf:
  /// Set while it belongs to a module.
  std::function<std::string()> module_name;
  /// Set once an optimizer has any parameter of its model, all of which share it: see `Strays`.
  std::shared_ptr<std::atomic<bool>> model_was_warned;
  Gradient grad;
  Hooks hooks;
};

inline bool is_parameter(const Tensor& x) {
  return data_of(x).autograd && data_of(x).autograd->is_parameter;
}

/// One input of a node. If backward or a replay needs its value, it is saved or can be rebuilt.
struct Edge {
  /// `input` is undefined for an optional one that is absent.
  explicit Edge(const Tensor& input);
  bool is_present() const { return device.has_value(); }

  /// Where the gradient goes, or the value is rebuilt. Null for a leaf or a pinned constant.
  std::shared_ptr<Node> source;
  size_t index = 0;
  /// Defined for a leaf that needs a gradient.
  Tensor leaf;
  bool needs_grad = false;
  /// Null if nothing reads it, or it was left to a replay of `source`.
  std::shared_ptr<Value> value;
  Layout layout;
  std::optional<Device> device;
};

/// One output of a node.
struct Output {
  explicit Output(const Tensor& x)
      : layout(data_of(x).layout), device(x.device()), version(data_of(x).storage->version()) {}

  /// As for an edge: what the node's own backward reads. Under a budget, what all its readers do.
  std::shared_ptr<Value> value;
  Layout layout;
  Device device;
  uint64_t version;
  Hooks hooks;
  /// The id of the value whose bytes it has, which is its own unless it is a view. Else -1.
  int32_t base_id = -1;

  // For the fixed policies:
  /// Set if the node is replayable. While something else holds it, it need not be rebuilt.
  std::weak_ptr<Storage> storage;
  /// The depth of the outermost region that answers for rebuilding it, where 0 is outside all.
  int home_depth = std::numeric_limits<int>::max();
  /// Some node pins it, so another pin costs nothing. Tracked under the `cheap` policy.
  bool is_kept = false;
};

class Node {
 public:
  Node(std::unique_ptr<const Op> operation, int64_t forward_flops, bool is_differentiable);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// Makes a recipe for a constant count as a tape node, once it is relied on.
  void join_tape();
  /// Lets go of its saved values.
  void release_values();
  /// Lets go of everything that it holds, after its backward.
  void use_up();
  bool is_used() const { return op == nullptr; }

  std::unique_ptr<const Op> op;
  SmallVector<Edge> inputs;
  SmallVector<Output> outputs;
  /// Rises with each node, so it orders the tape.
  const uint64_t sequence;
  const int64_t flops;
  /// Whether they are the op's own figure. Else they are those of the ops that it called.
  bool states_flops = false;
  Label label;
  /// Its id and its first output's, in the step that has this number. All are -1 without a scope
  /// that could ask for them.
  int32_t step = -1, id = -1, first_output_id = -1;
  /// The budget for a backward pass from here: its own, or else the least on the gradient's way.
  std::optional<int64_t> budget;
  /// Set if it was recorded under a budget. Other nodes get theirs from a pass that replays them.
  std::unique_ptr<Recipe> recipe;

  /// The innermost region that was open when it was recorded.
  std::shared_ptr<const Region> region;

  // For the fixed policies:
  /// Every input is pinned or can be rebuilt, so `forward` can run again.
  bool is_replayable = false;
  /// ...and that redoes no product.
  bool is_cheap = false;
  /// A norm whose result left a region, which kept its input: readers never pin the result.
  bool keeps_input_instead = false;

 private:
  std::atomic<bool> joined_;
};

struct Counters {
  std::atomic<uint64_t> next_sequence{0};
  std::atomic<int64_t> created_nodes{0}, destroyed_nodes{0}, replayed_nodes{0};
  std::atomic<int64_t> forward_flops{0}, backward_flops{0}, recomputed_flops{0};
  /// The values and recipes that budgets have looked at, to choose what to drop.
  std::atomic<int64_t> budget_steps{0};
};
inline constinit Counters counters;

/// Puts an op that has just run on the tape, and has the policy say what to save for it. If it does
/// not belong there, `op` is left as it is and the result is null.
Node* record(std::unique_ptr<const Op>& op, int64_t flops, const Label& label,
             const Tensors& inputs, Tensors& outputs);
/// The index of the first of `tensors` that has the storage of `x`, or else their count.
size_t first_sharing(const Tensors& tensors, const Tensor& x);
/// Runs an op's forward unrecorded. Each result is a handle of its own, with no history.
/// The FLOPs of the ops that it calls are added to `called_flops`, unless that is null.
Tensors run_forward(const Op& op, const Tensors& inputs,
                    std::atomic<int64_t>* called_flops = nullptr);

[[noreturn]] void fail_reads_grew(const Node& reader);
[[noreturn]] void fail_tape_used();

}  // namespace encore::internal
