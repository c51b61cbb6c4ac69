#pragma once

#include <span>

#include <encore/autograd/internal/saved/value.h>

namespace encore::internal {

/// Appends to `tensors` what the backward of `reader` reads. `values` has an entry for each input
/// and then each output, and a null one gives an undefined tensor. What is missing is replayed
/// first, in the tape's order. No lock is held during a replay.
void read_values(const Node& reader, std::span<Value* const> values, Tensors& tensors);

}  // namespace encore::internal
