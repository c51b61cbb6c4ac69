#pragma once

#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// What the backward of a node with a recipe reads: a tensor for each input and then each output,
/// undefined where `reads` does not name it. What is missing is replayed first, in the tape's
/// order.
Tensors gather_values(const Node& node, const Reads& reads);

/// Drops the node's outputs again if they were rebuilt. On a retained tape their claims stay,
/// though this pass is done with them.
void drop_rebuilt_outputs(const Node& node);

}  // namespace encore::internal
