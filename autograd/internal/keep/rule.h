#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>

#include <encore/autograd/checkpoint.h>
#include <encore/autograd/internal/node.h>

// What the fixed policies keep: `none`, `cheap`, and regions, of which `layers` and `sqrt` are
// made.
//
// The choice is made once, when a reader is recorded: its edge pins the value, or *leaves* it to be
// rebuilt. A value may be left only if its maker's own inputs are pinned or left in their turn.

namespace encore::internal {

/// A stretch of the tape whose values are dropped and rebuilt.
struct Region : std::enable_shared_from_this<Region> {
  bool contains(const Node& node) const;
  /// What its rule says of an output of a node that it contains.
  bool keeps(const Node& node, size_t index);

  std::shared_ptr<Region> parent;
  /// 1 for an outermost region.
  int depth = 1;
  /// Its nodes' sequence numbers are below this.
  uint64_t end = std::numeric_limits<uint64_t>::max();

  // While it is open:
  bool is_open = true;
  KeepRule keep;
  /// What it has said, by the node's sequence number and the output's index.
  std::map<std::pair<uint64_t, size_t>, bool> answers;
  /// The latest norm and its input, in case its result turns out to be the region's.
  std::weak_ptr<Node> last_norm;
  Tensor last_norm_input;
};

/// Pins or leaves what the backward of a new node reads and, if it may be replayed, its inputs.
void keep_by_rule(const std::shared_ptr<Node>& node, const Tensors& inputs, const Tensors& outputs,
                  const Reads& reads);

/// If a norm's result outlives a region, keeps its input in its place. That is as large, gives the
/// result back for almost nothing, and spares the product that came before the norm.
void keep_norm_input(Region& closed);

}  // namespace encore::internal
