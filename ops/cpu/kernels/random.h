#pragma once

#include <cstdint>

#include <encore/core/internal/philox.h>

namespace encore::internal::cpu_kernels {

/// Writes the mask's factors, 0 or its scale, for `count` elements from the start of `first_block`.
template <class T>
void dropout_factors(const DropoutMask& mask, uint64_t first_block, int64_t count, T* factors);

}  // namespace encore::internal::cpu_kernels
