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

/// Each meeting of a warp costs 32 switches of fibers. So a lane that loads matrices keeps the row
/// that it read, and the rows are dealt out at the meeting that uses them.
struct Matrices {
  enum class Form { words, row, column };
  uint4 bits;
  Form form = Form::words;
};
Matrices load_matrices(const uint16_t* row, bool transposed);
uint4 words_of(const Matrices& matrices);
void multiply_add(DType half, float* c, const Matrices& a, const Matrices& b);

}  // namespace encore::cuda_host
