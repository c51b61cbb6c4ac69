// Picks or draws the best columns of each row. A block takes a row.

#include <encore/core/internal/choice.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

using Sampling = ChooseArgs::Sampling;

struct Row {
  Array scores;
  int64_t index, n;

  __device__ float operator[](int64_t column) const { return scores.at<float>(index * n + column); }
};

/// Whether the scores from a threshold up weigh enough. At a temperature of zero, each weighs 1.
struct WeighsEnough {
  Row row;
  float top, temperature, wanted;

  __device__ float weight_from(float threshold) const {
    float sum = 0;
    for (int64_t i = threadIdx.x; i < row.n; i += blockDim.x) {
      if (row[i] >= threshold) sum += temperature == 0 ? 1 : expf((row[i] - top) / temperature);
    }
    return across_block(sum, Sum{});
  }
  __device__ bool operator()(float threshold) const { return weight_from(threshold) >= wanted; }
};

/// The lowest score that top-k and top-p leave in.
__device__ inline float least_kept(const Row& row, const Sampling& sampling) {
  float least = minus_infinity;
  if (sampling.top_k > 0 && sampling.top_k < row.n)
    least = highest_threshold(WeighsEnough{row, 0, 0, static_cast<float>(sampling.top_k)});
  if (sampling.top_p >= 1) return least;
  float top = minus_infinity;
  for (int64_t i = threadIdx.x; i < row.n; i += blockDim.x) top = fmaxf(top, row[i]);
  WeighsEnough nucleus{row, across_block(top, Max{}), sampling.temperature, 0};
  // The best score weighs 1, and always stays.
  nucleus.wanted = fmaxf(sampling.top_p * nucleus.weight_from(least), 1);
  return fmaxf(least, highest_threshold(nucleus));
}

/// Columns are floats here, which hold them exactly.
struct Choice {
  float rank, column;
};

__global__ void __launch_bounds__(max_threads)
    choose_kernel(Array scores, Array out, int64_t rows, int64_t n, int64_t count, bool samples,
                  Sampling sampling) {
  for (int64_t index = blockIdx.x; index < rows; index += gridDim.x) {
    const Row row{scores, index, n};
    const float least = samples ? least_kept(row, sampling) : minus_infinity;
    Choice last{INFINITY, -1};
    for (int64_t place = 0; place < count; ++place) {
      Choice best{minus_infinity, -1};
      for (int64_t i = threadIdx.x; i < n; i += blockDim.x) {
        float rank = row[i];
        if (rank < least) continue;
        if (samples) rank = rank / sampling.temperature + gumbel_value(sampling.key, index, i, n);
        rank = fminf(rank, INFINITY);  // NaN becomes +inf
        const auto column = static_cast<float>(i);
        const bool is_left = rank < last.rank || (rank == last.rank && column > last.column);
        if (is_left && rank > best.rank) best = {rank, column};
      }
      last.rank = across_block(best.rank, Max{});
      last.column = -across_block(best.rank == last.rank ? -best.column : minus_infinity, Max{});
      if (threadIdx.x != 0) continue;
      const int64_t at = (index * count + place) * 3;
      out.set(at, last.column);
      out.set(at + 1, last.column < 0 ? minus_infinity : row[static_cast<int64_t>(last.column)]);
      out.set(at + 2, last.rank);
    }
  }
}

}  // namespace

void choose(Context& context, const ChooseArgs& args) {
  const int64_t rows = args.scores.shape[0], n = args.scores.shape[1];
  launch(context, "choose", choose_kernel, block_per_row(rows, n), args.scores, args.out, rows, n,
         args.out.shape[1], args.samples, args.sampling);
}

}  // namespace encore::internal::gpu
