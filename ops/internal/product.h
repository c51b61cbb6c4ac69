#pragma once

#include <encore/core/tensor.h>

namespace encore::internal {

/// `out = a · b + bias`, or with `adds`, `out += a · b`, below the tape. `out` is dense, and both
/// factors have at least two dimensions.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias, bool adds);

}  // namespace encore::internal
