#pragma once

#include <encore/cuda/kernels/attention_mma_job.cuh>

// The position bias's gradient, by way of `Scratch::bias_sums`.

namespace encore::internal::gpu::mma {

/// The length of a line of `Scratch::bias_sums`.
ENCORE_PORTABLE int bias_line(const Attention& p) {
  return static_cast<int>(round_up(p.keys, tile)) + tile;
}

/// The second half of a tile's window is the first half of the next one's.
struct BiasLine {
  /// The lane's share of the half that is under way, and where that starts in the line.
  float sums[2]{};
  int first = 0;

  /// Writes that half, and starts the next.
  ENCORE_INLINE void advance(const Job& job, int64_t task) {
    float* line = job.bias_sums + task * bias_line(job.p);
    const float low = across_lanes<row_lanes>(sums[0], Sum{});
    const float high = across_lanes<row_lanes>(sums[1], Sum{});
    const int half = lane_index() % row_lanes;
    if (half < 2)
      global(line + (first + warp_index() * square + row_of(2 * half))) = half == 0 ? low : high;
    sums[0] = sums[1] = 0;
    first += tile;
  }
};

ENCORE_INLINE void add_up_bias_lines(const Job& job) {
  const Attention& p = job.p;
  const int lines = static_cast<int>(ceil_div(p.queries, tile)), length = bias_line(p);
  for (int64_t i = first_item(); i < p.heads * p.distances(); i += item_step()) {
    const int64_t head = i / p.distances();
    const auto first = static_cast<int>(i % p.distances() + tile + 1 - p.queries);
    float sum = 0;
    for (int line = 0; line < lines; ++line) {
      const int place = first + line * tile;
      if (place < 0 || place >= length) continue;
      ENCORE_UNROLL_BY_4
      for (int64_t row = 0; row < p.batch; ++row)
        sum += global(job.bias_sums + (((row * p.heads + head) * lines + line) * length + place));
    }
    global(job.dposition_bias + i) =
        job.adds_to_position_bias ? global(job.dposition_bias + i) + sum : sum;
  }
}

}  // namespace encore::internal::gpu::mma
