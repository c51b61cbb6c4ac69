#pragma once

#include <encore/core/tensor.h>

namespace encore::internal {

/// Marks these parameters, and all others of their models, as known to an optimizer. A backward
/// pass that reaches one of them and also a parameter with no mark then warns, once: see `Strays`.
void watch_for_strays(const Tensors& parameters, bool warns = true);

}  // namespace encore::internal
