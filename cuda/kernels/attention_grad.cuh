#pragma once

#include <encore/cuda/kernels/attention_tiles.cuh>

// What the kernels of attention's backward pass share.

namespace encore::internal::gpu {

/// Up to this many keys, as on the CPU, a delta is summed over the keys. Beyond, it is
/// `dout · out`, which spares a pass but has the rounding of `out`.
constexpr int64_t most_summed_keys = 256;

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

/// Sums for the position terms, in working space. The tiles of one diagonal share a window of
/// distances, so a block walks down a diagonal and sums for that window. Diagonal 0 is the tile of
/// the last queries and the first keys. The rows of the batch are dealt out to parts.
struct Windows {
  /// [parts, heads, diagonals, 2 * side, width], or null where there is no gradient.
  float *of_k, *of_q;
  /// The same, with a width of 1.
  float* of_bias;
  int64_t parts, diagonals;
  /// The side of a tile, and the head size made even.
  int side, width;

  /// A task is a slice of the features of a window.
  ENCORE_PORTABLE int64_t tasks(const Attention& p) const {
    return parts * p.heads * diagonals * ceil_div(width, slice);
  }
  struct Task {
    int64_t part, head, diagonal;
    int feature;
  };
  /// The longest diagonals come first, so that no block starts one when the others are ending.
  __device__ Task task(const Attention& p, int64_t index) const {
    const int64_t slices = ceil_div(width, slice), head = index / slices;
    const int64_t turn = head / p.heads / parts;
    return {head / p.heads % parts, head % p.heads,
            diagonals / 2 + (turn % 2 == 0 ? turn / 2 : -(turn + 1) / 2),
            static_cast<int>(index % slices * slice)};
  }
  __device__ int64_t key_minus_query(const Attention& p, int64_t diagonal) const {
    return (diagonal + 1) * side - round_up(p.queries, side);
  }
  __device__ int64_t row(const Attention& p, int64_t part, int64_t head, int64_t diagonal,
                         int64_t i) const {
    return ((part * p.heads + head) * diagonals + diagonal) * 2 * side + i;
  }
};

Windows make_windows(Context& context, const Attention& p, const AttentionArgs& args, int side);
/// Makes the gradients of the position terms from the finished sums.
void add_up_windows(Context& context, const Attention& p, const AttentionArgs& args,
                    const Windows& windows);

/// All the gradients but `dbias`, and the deltas.
void attention_grad_on_tensor_cores(Context& context, const Backward& p, const AttentionArgs& args);
/// By the plain kernels. The deltas must be queued already.
void add_position_grads(Context& context, const Backward& p, const AttentionArgs& args);

}  // namespace encore::internal::gpu
