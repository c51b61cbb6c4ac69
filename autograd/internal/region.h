#pragma once

#include <cstdint>
#include <limits>
#include <memory>

#include <encore/autograd/checkpoint.h>
#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// A stretch of one thread's tape whose values are dropped and rebuilt.
struct Region {
  bool contains(const Node& node) const {
    return node.sequence >= begin && node.region && node.region->thread == thread;
  }

  std::shared_ptr<Region> parent;
  /// 1 for an outermost region.
  int depth = 1;
  const void* thread = nullptr;
  /// Its nodes' sequence numbers are in `[begin, end)`.
  uint64_t begin = 0, end = std::numeric_limits<uint64_t>::max();

  // While it is open:
  bool is_open = true;
  KeepRule keep;
  /// The latest norm and its input, in case its result turns out to be the region's.
  std::weak_ptr<Node> last_norm;
  Tensor last_norm_input;
};

/// This thread's innermost open region, or null.
std::shared_ptr<Region>& current_region();

}  // namespace encore::internal
