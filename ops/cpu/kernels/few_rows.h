#pragma once

#include <encore/ops/cpu/kernels/backend.h>

namespace encore::internal::cpu_kernels {

/// Whether `multiply_few_rows` serves: a few rows times a transposed matrix, as in each linear
/// layer of a decoding step.
bool has_few_rows(const MatmulArgs& args);

/// Such a product is bound by reading `b`, so this reads it once, in order, and does not pack it.
void multiply_few_rows(const MatmulArgs& args);

}  // namespace encore::internal::cpu_kernels
