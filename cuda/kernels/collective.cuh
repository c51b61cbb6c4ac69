#pragma once

#include <cmath>

#include <encore/cuda/kernels/launch.cuh>

// Reductions across threads, in a fixed order. Every thread gets the same bits.

namespace encore::internal::gpu {

constexpr float minus_infinity = -INFINITY;

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
/// Passes over NaN.
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Over each group of `Lanes` neighbouring lanes. The whole warp must call it.
template <int Lanes = warp_size, class Combine>
__device__ float across_lanes(float value, Combine combine) {
  ENCORE_UNROLL
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
  }
  return value;
}

/// The whole block must call it.
template <class Combine>
__device__ float across_block(float value, Combine combine) {
  value = across_lanes(value, combine);
  const int warps = thread_count() / warp_size;
  if (warps == 1) return value;
  ENCORE_SHARED(float[max_threads / warp_size], of_warp);
  if (lane_index() == 0) shared(&of_warp[warp_index()]) = value;
  __syncthreads();
  value = shared(&of_warp[0]);
  for (int warp = 1; warp < warps; ++warp) value = combine(value, shared(&of_warp[warp]));
  __syncthreads();  // the next call overwrites `of_warp`
  return value;
}

/// What to subtract from values before `exp`, given their maximum.
__device__ inline float shift_for(float maximum) { return maximum == minus_infinity ? 0 : maximum; }

}  // namespace encore::internal::gpu
