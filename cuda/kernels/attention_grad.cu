// Attention's backward pass. Each gradient has a kernel whose blocks own the elements that they
// write and find the probabilities again, so nothing is added atomically.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/attention_grad.cuh>

namespace encore::internal::gpu {
namespace {

__global__ void attention_delta_kernel(const __grid_constant__ Backward p) {
  ENCORE_SHARED(Tiles, tiles);
  const int64_t strips = ceil_div(p.queries, tile);
  for (int64_t index = blockIdx.x; index < p.batch * p.heads * strips; index += gridDim.x) {
    Place at{index / strips / p.heads, index / strips % p.heads, index % strips * tile, 0};
    const int64_t query = at.query + own_row();
    float sum = 0;
    if (global(p.key_lengths + at.row) <= most_summed_keys) {
      for (at.key = p.first_key(at.query); p.sees_any(at); at.key += tile) {
        TileValues weights, terms;
        find_grads(p, tiles, at, weights, terms, false);
        ENCORE_UNROLL
        for (const float term : terms) sum += term;
      }
    } else {
      const int64_t first = ((at.row * p.queries + query) * p.heads + at.head) * p.size;
      for (int d = own_part(); d < p.size && query < p.queries; d += row_threads) {
        sum += p.dout.array[first + d] * p.out.array[first + d];
      }
    }
    sum = across_lanes<row_threads>(sum, Sum{});
    if (query < p.queries && own_part() == 0) global(p.deltas + p.own_query(at)) = sum;
  }
}

__global__ void __launch_bounds__(attention_threads, 4)
    attention_query_grad_kernel(const __grid_constant__ Backward p, const Strided dq,
                                const Strided dq_for_positions) {
  ENCORE_SHARED(Tiles, tiles);
  for (int64_t index = blockIdx.x; index < p.tasks(p.queries); index += gridDim.x) {
    const Attention::Task task = p.task(index, p.queries);
    SliceValues sums{}, position_sums{};
    Place at{task.row, task.head, task.position, p.first_key(task.position)};
    for (; p.sees_any(at); at.key += tile) {
      TileValues weights, dscores;
      find_grads(p, tiles, at, weights, dscores);
      if (dq.array) {
        add_weighted<Along::keys>(p, tiles, dscores, p.key_tile(p.k, at), task.feature, sums);
      }
      if (dq_for_positions.array) {
        add_weighted<Along::diagonals>(p, tiles, dscores, p.position_window(p.position_k, at),
                                       task.feature, position_sums);
      }
    }
    const bool joins = dq_for_positions.array.data == dq.array.data;
    ENCORE_UNROLL
    for (int i = 0; i < slice / row_threads; ++i) sums[i] += joins ? position_sums[i] : 0;
    if (dq.array) store_slice(p, task, sums, p.scale, dq, p.queries);
    if (dq_for_positions.array && !joins)
      store_slice(p, task, position_sums, p.scale, dq_for_positions, p.queries);
  }
}

__global__ void attention_key_grad_kernel(const __grid_constant__ Backward p, const Strided dk,
                                          const Strided dv) {
  ENCORE_SHARED(Tiles, tiles);
  for (int64_t index = blockIdx.x; index < p.tasks(p.keys, p.group); index += gridDim.x) {
    Attention::Task task = p.task(index, p.keys, p.group);
    SliceValues key_sums{}, value_sums{};
    for (int64_t i = 0; i < p.group * ceil_div(p.queries, tile); ++i) {
      const Place at{task.row, task.head + i % p.group, i / p.group * tile, task.position};
      if (!p.sees_any(at)) continue;
      TileValues weights, dscores;
      find_grads(p, tiles, at, weights, dscores);
      if (dk.array) {
        add_weighted<Along::queries>(p, tiles, dscores, p.query_tile(p.q, at), task.feature,
                                     key_sums);
      }
      if (dk.array && p.position_q) {
        add_weighted<Along::key_diagonals>(p, tiles, dscores, p.position_window(p.position_q, at),
                                           task.feature, key_sums);
      }
      if (dv.array) {
        add_weighted<Along::queries>(p, tiles, weights, p.query_tile(p.dout, at), task.feature,
                                     value_sums);
      }
    }
    const float counts = task.position + own_row() < global(p.key_lengths + task.row) ? 1 : 0;
    task.head /= p.group;
    if (dk.array) store_slice(p, task, key_sums, counts * p.scale, dk, p.keys);
    if (dv.array) store_slice(p, task, value_sums, counts, dv, p.keys);
  }
}

/// Some of the tiles along each of the bias's dimensions: rows, heads, queries and keys.
struct TileCounts {
  int64_t counts[4];

  ENCORE_PORTABLE int64_t total() const { return counts[0] * counts[1] * counts[2] * counts[3]; }
  __device__ Place place(int64_t i) const {
    const int64_t head = i / counts[3] / counts[2];
    return {head / counts[1], head % counts[1], i / counts[3] % counts[2] * tile,
            i % counts[3] * tile};
  }
};

/// Adds the block's tile of sums to `dbias`, folding it first where that is broadcast.
__device__ inline void add_bias_tile(const Backward& p, Tiles& tiles, const Place& at,
                                     const TileValues& sums, const Strided& dbias) {
  share_weights(tiles, sums);
  __syncthreads();
  const int rows = dbias.strides[2] == 0 ? tile : 1, columns = dbias.strides[3] == 0 ? tile : 1;
  for (int cell = thread_index(); cell < tile * tile; cell += attention_threads) {
    const int row = cell / tile, column = cell % tile;
    if (row % rows != 0 || column % columns != 0) continue;
    if (at.query + row >= p.queries || at.key + column >= p.keys) continue;
    float sum = 0;
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) sum += tiles.weights[row + i][column + j];
    }
    dbias.array.at<float>(dbias.offset(at.row, at.head, at.query + row, at.key + column)) += sum;
  }
  __syncthreads();
}

/// A block takes one of the `owned` tiles, and sums the `folded` ones that broadcast from it.
__global__ void attention_bias_grad_kernel(const __grid_constant__ Backward p, const Strided dbias,
                                           const TileCounts owned, const TileCounts folded) {
  ENCORE_SHARED(Tiles, tiles);
  for (int64_t index = blockIdx.x; index < owned.total(); index += gridDim.x) {
    const Place base = owned.place(index);
    TileValues sums{};
    for (int64_t i = 0; i < folded.total(); ++i) {
      const Place step = folded.place(i);
      const Place at{base.row + step.row, base.head + step.head, base.query + step.query,
                     base.key + step.key};
      if (!p.sees_any(at)) continue;
      TileValues weights, dscores;
      find_grads(p, tiles, at, weights, dscores);
      ENCORE_UNROLL
      for (int j = 0; j < dropout_lanes; ++j) sums[j] += dscores[j];
    }
    add_bias_tile(p, tiles, base, sums, dbias);
  }
}

void add_bias_grad(Context& context, const Backward& p, const View& dbias) {
  TileCounts owned{{p.batch, p.heads, ceil_div(p.queries, tile), ceil_div(p.keys, tile)}};
  TileCounts folded{{1, 1, 1, 1}};
  for (int dim = 0; dim < 4; ++dim) {
    if (dbias.strides[dim] == 0) std::swap(owned.counts[dim], folded.counts[dim]);
  }
  launch(context, "attention_grad", attention_bias_grad_kernel, {owned.total(), attention_threads},
         p, dbias, owned, folded);
}

void find_plain_grads(Context& context, const Backward& p, const AttentionArgs& args) {
  launch(context, "attention_grad", attention_delta_kernel,
         {p.batch * p.heads * ceil_div(p.queries, tile), attention_threads}, p);
  if (args.dq || args.dq_for_positions) {
    launch(context, "attention_grad", attention_query_grad_kernel,
           {p.tasks(p.queries), attention_threads}, p, args.dq, args.dq_for_positions);
  }
  if (args.dk || args.dv) {
    launch(context, "attention_grad", attention_key_grad_kernel,
           {p.tasks(p.keys, p.group), attention_threads}, p, args.dk, args.dv);
  }
  add_position_grads(context, p, args);
}

}  // namespace

void attention_grad(Context& context, const AttentionArgs& args) {
  const int64_t count = args.logsumexp.shape.numel();
  const Backward p{Attention(context, args), args.dout, context.scratch<float>(count)};
  if (fits_tensor_cores(context, p)) {
    attention_grad_on_tensor_cores(context, p, args);
  } else {
    find_plain_grads(context, p, args);
  }
  if (args.dbias) add_bias_grad(context, p, args.dbias);
}

}  // namespace encore::internal::gpu
