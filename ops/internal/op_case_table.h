#pragma once

#include <vector>

#include <encore/ops/internal/op_cases.h>

// What the files that list the cases share.
// Each large op has small cases, for finite differences, and ones that cross the kernels' tiles.

#define ROW(...) [=]([[maybe_unused]] const Tensors& x) -> Tensor { return __VA_ARGS__; }

namespace encore::internal {

using Cases = std::vector<OpCase>;

Cases attention_cases();

}  // namespace encore::internal
