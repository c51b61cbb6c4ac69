#pragma once

#include <encore/autograd/op.h>

namespace encore::internal {

/// `out = a · b + bias`, or with `adds`, `out += a · b`, below the tape. `out` is dense, and both
/// factors have at least two dimensions.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias, bool adds);

/// An input's gradient, `a · b`, or nothing where the product could add it to a total that is
/// already there.
Tensor gradient_from(const BackwardArgs& args, size_t input, const Tensor& a, const Tensor& b);

/// [everything else, the last size].
Tensor as_rows(const Tensor& x);

}  // namespace encore::internal
