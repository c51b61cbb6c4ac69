#pragma once

#include <encore/cuda/kernels/attention_tiles.cuh>

// What the kernels of attention's backward pass share.

namespace encore::internal::gpu {

struct Backward : Attention {
  Strided dout;
  /// For each query, the mean of its probabilities' gradients, laid out as `logsumexp`.
  float* deltas;
};

/// The tile's probabilities after dropout, and the gradients of its scores. Without the deltas
/// taken off, a query's gradients add up to its delta.
__device__ inline void find_grads(const Backward& p, Tiles& tiles, const Place& at,
                                  TileValues& weights, TileValues& dscores,
                                  bool less_deltas = true) {
  find_scores(p, tiles, at, weights);
  ENCORE_UNROLL
  for (float& dscore : dscores) dscore = 0;
  add_dot_products<Along::keys>(p, tiles, p.query_tile(p.dout, at), p.key_tile(p.v, at), dscores);
  TileValues factors;
  dropout_factors(p, at, factors);
  const bool is_query = at.query + own_row() < p.queries;
  const float logsumexp = is_query ? p.logsumexp[p.own_query(at)] : 0;
  const float delta = is_query && less_deltas ? global(p.deltas + p.own_query(at)) : 0;
  ENCORE_UNROLL
  for (int j = 0; j < dropout_lanes; ++j) {
    const bool is_seen = weights[j] != minus_infinity;
    const float probability = is_seen ? expf(weights[j] - logsumexp) : 0;
    weights[j] = probability * factors[j];
    dscores[j] = is_seen ? probability * (dscores[j] * factors[j] - delta) : 0;
  }
}

/// The deltas must be queued already.
void add_position_grads(Context& context, const Backward& p, const AttentionArgs& args);

}  // namespace encore::internal::gpu
