#pragma once

#include <string_view>

#include <encore/core/internal/philox.h>
#include <encore/core/tensor.h>

namespace encore::internal {

/// Checks `p`, and unless it is zero takes a key from the default generator.
DropoutMask draw_dropout_mask(std::string_view op, double p);

/// Dropout with a mask that is already drawn. It is recorded.
Tensor apply_dropout(const Tensor& x, const DropoutMask& mask);

using Activation = Tensor (*)(const Tensor&);

/// `dropout(activation(x), p)`. For the usual activations it is one op, and one pass.
Tensor activate_and_drop(Activation activation, Tensor x, double p);

}  // namespace encore::internal
