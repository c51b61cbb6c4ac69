#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <encore/autograd/internal/node.h>

// What the tape holds under a budget. In place of pins, nodes have claims on values: for their
// backward, and for their replay while an output of theirs is missing. A value that is claimed is
// either held or missing, and one that is not is let go. So dropping a value keeps what it will be
// rebuilt from, for just as long as that is needed.

namespace encore::internal {

/// Guards all recipes and values, since any thread's allocation may drop any thread's value.
std::recursive_mutex& budget_mutex();

/// The replays that are due on one side of a node, along the longest path.
struct Stretch {
  double effort = 0, bytes = 0;
};

/// One storage that a recipe makes. Views of it share it.
struct Value : std::enable_shared_from_this<Value> {
  Value(Recipe& made_by, size_t output, const Tensor& tensor, bool is_own_storage);

  /// Whether the storage is there and unchanged, whoever holds it.
  bool is_alive() const;

  /// Null once its node is used up.
  Recipe* maker;
  size_t index;
  Device device;
  /// Zero for a view of what is pinned, since dropping that frees nothing.
  int64_t bytes;
  std::weak_ptr<Storage> storage;
  uint64_t version;
  std::shared_ptr<Storage> held;
  int32_t claims = 0;
  bool is_missing = false;
  /// The recipes that make other values from it.
  std::vector<Recipe*> readers;

  // For choosing what to drop:
  /// Rises with each value of the device.
  int64_t order = 0;
  size_t place_in_pool = 0;
  bool is_read_by_backward = false;
  /// A rule asked to keep it.
  bool is_favoured = false;
  bool was_rebuilt = false;
  /// The reads that the rebuild under way has yet to make of it, and whether that one made it.
  int32_t reads_due = 0;
  bool is_fresh = false;
};

/// A node, as a budget sees it.
struct Recipe {
  explicit Recipe(Node& of) : node(of) {}
  /// Gives up its claims.
  ~Recipe();
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;

  bool is_due() const { return missing_outputs > 0; }

  Node& node;
  /// Null for an input that is absent, or pinned by its edge.
  std::vector<std::shared_ptr<Value>> inputs;
  std::vector<std::shared_ptr<Value>> outputs;
  /// What its backward claims.
  std::vector<Value*> read;
  /// The inputs that are among `SparePins`, and whether one has been given up.
  std::vector<size_t> spare_pins;
  bool has_lost_input = false;
  int32_t missing_outputs = 0;
  /// The cost of a replay: its FLOPs, and a little for what it writes.
  double effort = 0;

  /// Absent until asked for, and again when a change reaches them.
  std::optional<Stretch> before, after;
  uint64_t last_visit = 0;
  bool is_queued = false;
};

/// Gives a node that is being recorded its recipe, pins the inputs that have none, and claims what
/// its backward reads.
void add_recipe(Node& node, const Tensors& inputs, const Tensors& outputs, const Reads& reads);

/// Lets go of a held value, which then is missing.
void drop(Value& value);
/// Holds a missing value again.
void restore(Value& value, const Tensor& rebuilt);

/// The due replays that lead up to a recipe that is due, or on from it. Both count the recipe.
Stretch stretch_before(Recipe& recipe);
Stretch stretch_after(Recipe& recipe);

}  // namespace encore::internal
