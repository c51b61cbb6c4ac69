#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <functional>

// Runs a grid on the calling thread, one block at a time. The runtime's lock covers all of it.
//
// A thread runs until it ends or waits, and each warp gets as far ahead of the others as it may.
// `ENCORE_THREAD_ORDER` is `shuffled` (the default), `reversed` or `forward`. A kernel with all of
// its barriers gives the same bits under each.

namespace encore::cuda_host {

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

/// Returns what went wrong, or null.
const char* run_grid(dim3 blocks, dim3 threads, const std::function<void()>& kernel);

// The rest is for kernels.

/// Abandons the grid. `reason` is a literal.
[[noreturn]] void fault(const char* reason);
/// Every thread of the block must come here from the same source line. That is stricter than CUDA,
/// which does not wait for threads that have ended.
void block_barrier(int line);
/// All 32 lanes must take part.
uint32_t shuffle_xor(unsigned mask, uint32_t value, int distance);
/// The block's memory for one declaration, which starts as bytes of 0xFF.
void* shared_memory(const void* declaration, size_t bytes);

}  // namespace encore::cuda_host
