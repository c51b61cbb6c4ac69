#pragma once

#include <algorithm>
#include <cstdint>

#include <encore/core/internal/portable.h>
#include <encore/cuda/context.h>
#include <encore/cuda/kernels/platform.cuh>

// Grids and blocks are one-dimensional, and kernels stride over their work with 64-bit
// indices. So no size meets a launch limit, and no result depends on the GPU's own size.

namespace encore::internal::gpu {

constexpr int warp_size = 32;
/// A kernel with more than 256 says so in `__launch_bounds__`. Else another compiler, or the driver
/// of a newer GPU, may give it too many registers to start.
constexpr int max_threads = 512;
constexpr int64_t max_blocks = 1 << 16;
/// What a block may have on every GPU. Beyond it, `launch` asks for more.
constexpr int unasked_shared_bytes = 48 << 10;

struct Grid {
  /// `launch` starts at most `max_blocks`.
  int64_t blocks;
  /// Whole warps, where the kernel shuffles.
  int threads;
  /// For `dynamic_shared()`.
  int shared_bytes = 0;
};

/// Enough whole warps for a thread each, up to `limit` threads.
inline int threads_for(int64_t count, int limit) {
  return static_cast<int>(std::clamp<int64_t>(round_up(count, warp_size), warp_size, limit));
}

/// For a kernel that loops from `first_item()` by `item_step()`.
inline Grid thread_per_item(int64_t items) {
  const int threads = threads_for(items, 256);
  return {ceil_div(items, threads), threads};
}

/// For a kernel whose block works through rows of `columns` together.
inline Grid block_per_row(int64_t rows, int64_t columns) {
  return {rows, threads_for(ceil_div(columns, 8), max_threads)};
}

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / warp_size); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int64_t first_item() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t item_step() { return int64_t{gridDim.x} * blockDim.x; }

/// `std::min` is for the host only.
__device__ inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

template <class... Parameters>
void launch(Context& context, const char* name, void (*kernel)(Parameters...), Grid grid,
            const std::type_identity_t<Parameters>&... arguments) {
  const dim3 blocks(static_cast<unsigned>(std::min(grid.blocks, max_blocks)));
  const dim3 threads(static_cast<unsigned>(grid.threads));
  context.with_room([&] {
    cudaGetLastError();  // or an earlier call's error would have this kernel run twice
    if (grid.shared_bytes > unasked_shared_bytes) {
      check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                                 cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes),
            name);
    }
    check(enqueue(kernel, blocks, threads, grid.shared_bytes, context.stream(), arguments...),
          name);
  });
}

}  // namespace encore::internal::gpu
