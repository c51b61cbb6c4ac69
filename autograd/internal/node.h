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
#include <encore/autograd/op.h>
#include <encore/core/internal/small_blocks.h>
#include <encore/core/internal/tensor_data.h>

// The tape. A tensor owns its node and a node owns the nodes of its inputs.

namespace encore::internal {

struct Recipe;
struct Region;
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
  Tensor grad;
  Hooks hooks;
};

inline bool is_parameter(const Tensor& x) {
  return data_of(x).autograd && data_of(x).autograd->is_parameter;
}

/// Keeps a value alive, without its history, and notices if it is overwritten.
class Pin {
 public:
  Pin() = default;
  explicit Pin(const Tensor& value)
      : value_(value.detach()), version_(data_of(value).storage->version()) {}

  explicit operator bool() const { return value_.defined(); }
  bool has_changed() const {
    return value_.defined() && data_of(value_).storage->version() != version_;
  }
  const std::shared_ptr<Storage>& storage() const { return data_of(value_).storage; }
  /// An error that names `reader` if the value has changed.
  const Tensor& get(const Op& reader) const;

 private:
  Tensor value_;
  uint64_t version_ = 0;
};

/// One input of a node. If backward or a replay needs its value, it is pinned or can be rebuilt.
struct Edge {
  Edge() {}  // NOLINT(modernize-use-equals-default): that would fill it with zeros first
  bool is_present() const { return device.has_value(); }

  /// Where the gradient goes, or the value is rebuilt. Null for a leaf or a pinned constant.
  std::shared_ptr<Node> source;
  size_t index = 0;
  /// Defined for a leaf that needs a gradient.
  Tensor leaf;
  bool needs_grad = false;
  Pin pin;
  Shape shape;
  DType dtype = DType::f32;
  std::optional<Device> device;
};

/// One output of a node, to which it refers weakly unless its own backward needs a pin.
struct Output {
  explicit Output(const Tensor& value);
  /// Undefined if nothing holds the value any longer, or it was overwritten.
  Tensor find() const;

  std::weak_ptr<Storage> storage;
  Layout layout;
  Device device;
  uint64_t version;
  Pin pin;
  Hooks hooks;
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
  /// Lets go of everything that it holds, after its backward.
  void use_up();
  bool is_used() const { return op == nullptr; }

  std::unique_ptr<const Op> op;
  SmallVector<Edge> inputs;
  SmallVector<Output> outputs;
  /// Rises with each node, so it orders the tape.
  const uint64_t sequence;
  const int64_t flops;
  /// The innermost region that was open when it was recorded.
  std::shared_ptr<const Region> region;
  Label label;
  /// Set if it was recorded under a budget. It then has claims in place of most pins, and regions
  /// do not replay it.
  std::unique_ptr<Recipe> recipe;
  /// The budget for a backward pass from here: its own, or else the least among its ancestors'.
  std::optional<int64_t> budget;

  /// Every input is pinned or can be rebuilt, so `forward` can run again.
  bool is_replayable = false;
  /// ...and that redoes no product.
  bool is_cheap = false;
  /// A norm whose result left a region, which kept its input: readers never pin the result.
  bool keeps_input_instead = false;

 private:
  std::atomic<bool> joined_;
};

/// The sequence number that the next node will have, or a lower one.
uint64_t next_sequence();

struct Counters {
  std::atomic<int64_t> created_nodes{0}, destroyed_nodes{0}, replayed_nodes{0};
  std::atomic<int64_t> forward_flops{0}, backward_flops{0}, recomputed_flops{0};
  /// The values and recipes that budgets have looked at, to choose what to drop.
  std::atomic<int64_t> budget_steps{0};
};
Counters& counters();

/// Runs an op's forward unrecorded. Each result is a handle of its own, with no history.
Tensors run_forward(const Op& op, const Tensors& inputs);
/// The same for a node whose outputs the backward of `reader` lacks.
Tensors run_replay(const Node& node, const Tensors& inputs, const Node& reader);

[[noreturn]] void fail_changed(const Op& reader, const Shape& shape);
[[noreturn]] void fail_tape_used();

}  // namespace encore::internal
