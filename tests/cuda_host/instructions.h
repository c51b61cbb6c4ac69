#pragma once

#include <vector_types.h>

#include <cstdint>

#include <encore/core/dtype.h>

// The instructions behind the wrappers of `cuda/kernels/platform.cuh`, as PTX defines them.

namespace encore::cuda_host {

/// All 32 lanes must take part.
float shuffle_xor(unsigned mask, float value, int distance);

/// The destination is poison from now until `finish_copies`.
void start_copy(void* to, const void* from, int bytes, bool exists, int line);
void finish_copies();

uint4 load_matrices(const uint16_t* row, bool transposed);
void multiply_add(DType half, float* c, const uint4& a, const uint2& b);

}  // namespace encore::cuda_host
