// Attention's plain forward pass: a tile of queries meets the keys a tile at a time, with a running
// maximum and sum for the softmax.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/attention_tiles.cuh>

namespace encore::internal::gpu {
namespace {

__global__ void __launch_bounds__(attention_threads, 4)
    attention_kernel(const __grid_constant__ Attention p) {
  ENCORE_SHARED(Tiles, tiles);
  for (int64_t index = blockIdx.x; index < p.tasks(p.queries); index += gridDim.x) {
    const Attention::Task task = p.task(index, p.queries);
    Place at{task.row, task.head, task.position, p.first_key(task.position)};
    float maximum = minus_infinity, sum = 0;
    SliceValues out{};
    for (; p.sees_any(at); at.key += tile) {
      TileValues weights, factors;
      find_scores(p, tiles, at, weights);
      dropout_factors(p, at, factors);

      const float earlier_maximum = maximum;
      ENCORE_UNROLL
      for (const float score : weights) maximum = fmaxf(maximum, score);
      maximum = across_lanes<row_threads>(maximum, Max{});
      const float shift = shift_for(maximum), rescale = expf(earlier_maximum - shift);
      sum *= rescale;
      ENCORE_UNROLL
      for (float& value : out) value *= rescale;

      ENCORE_UNROLL
      for (int j = 0; j < dropout_lanes; ++j) {
        const float exponential = expf(weights[j] - shift);
        sum += exponential;
        weights[j] = exponential * factors[j];
      }
      add_weighted<Along::keys>(p, tiles, weights, p.key_tile(p.v, at), task.feature, out);
    }
    sum = across_lanes<row_threads>(sum, Sum{});
    store_slice(p, task, out, sum == 0 ? 0 : 1 / sum, p.out, p.queries);
    if (task.feature == 0 && own_part() == 0 && at.query + own_row() < p.queries) {
      p.logsumexp.set(p.own_query(at), shift_for(maximum) + logf(sum));
    }
  }
}

}  // namespace

void attention(Context& context, const AttentionArgs& args) {
  const Attention p(context, args);
  if (fits_tensor_cores(context, p)) return attention_on_tensor_cores(context, p);
  launch(context, "attention", attention_kernel, {p.tasks(p.queries), attention_threads}, p);
}

}  // namespace encore::internal::gpu
