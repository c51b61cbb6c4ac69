#pragma once

#include <cstdint>
#include <forward_list>
#include <memory>
#include <unordered_map>
#include <vector>

#include <encore/autograd/internal/saved/value.h>

namespace encore::internal {

/// The values that one backward pass reads, and how long those stay that the fixed policies left.
///
/// Such a value is claimed when the pass begins, by the backwards that will really run, and so is
/// let go at its last reader. It belongs to this pass alone, and needs no lock.
class Lifetimes {
 public:
  /// Adds the backward of a node. These come in the order in which they will run.
  void expect(const std::shared_ptr<Node>& node, const Reads& reads);
  /// Appends what the next of them reads, as `read_values` does, and gives up its claims.
  void take(const Node& node, Tensors& tensors);

 private:
  /// The value that last stood for an output, and the nesting level of its readers.
  struct Latest {
    Value* value = nullptr;
    uintptr_t level = 0;
  };

  /// For an output that was left. Its recipe, if it needs one, is added to `unfinished_`.
  Value* value_for(const std::shared_ptr<Node>& maker, size_t index, const Node& reader);
  /// Gives an output a new value, unless the latest will serve `reader` too. True if it did.
  bool renew(const Node& maker, size_t index, const Node& reader);

  /// For each backward, an entry for each input and then each output.
  std::vector<Value*> reads_;
  size_t taken_ = 0;
  std::unordered_map<const Output*, Latest> latest_;
  std::forward_list<Value, SmallAllocator<Value>> values_;
  std::forward_list<Recipe, SmallAllocator<Recipe>> recipes_;
  std::vector<std::shared_ptr<Node>> replayed_;
  std::vector<Recipe*> unfinished_;
};

}  // namespace encore::internal
