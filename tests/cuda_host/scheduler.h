#pragma once

#include <vector_types.h>

#include <array>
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
const char* run_grid(dim3 blocks, dim3 threads, size_t shared_bytes,
                     const std::function<void()>& kernel);

// The rest is for kernels.

/// Abandons the grid. `reason` is a literal.
[[noreturn]] void fault(const char* reason);
/// Every thread of the block must come here from the same source line. That is stricter than CUDA,
/// which does not wait for threads that have ended.
void block_barrier(int line);
void warp_barrier();

constexpr int warp_lanes = 32;
using Lanes = std::array<void*, warp_lanes>;
/// All the lanes of the warp must come with the same `work`, which the last one runs on all their
/// `operands`. As on a GPU, this does not order their accesses to memory.
void meet_warp(void* operands, void (*work)(const Lanes&));

/// The block's memory for one declaration, or for the launch. It starts as bytes of 0xFF.
void* shared_memory(const void* declaration, size_t bytes);
char* dynamic_shared();
bool is_shared(const void* pointer, int bytes);

/// A thread's copies that have started and not finished.
struct Copy {
  void* to;
  const void* from;
  int bytes;
};
void defer_copy(const Copy& copy);
/// False when there is none left.
bool take_copy(Copy& copy);

}  // namespace encore::cuda_host
