// The gradients of attention's position tables and position bias. The tiles of one diagonal share a
// window of distances, so a block walks down a diagonal and sums for that window. Neighbouring
// windows overlap by half, the rows of the batch are dealt out to parts, and several distances may
// share a row of a table; a second kernel adds those sums in a fixed order.

#include <encore/cuda/kernels/attention_grad.cuh>

namespace encore::internal::gpu {
namespace {

enum class Term { position_k, position_q, bias };

/// Sums in working space: [parts, heads, diagonals, window, size]. Diagonal 0 is the tile of the
/// last queries and the first keys.
struct Windows {
  float* sums;
  int64_t parts, diagonals, size;

  ENCORE_PORTABLE int64_t tasks(const Attention& p) const {
    return parts * p.heads * diagonals * ceil_div(size, slice);
  }
  __device__ float* row(const Attention& p, int64_t part, int64_t head, int64_t diagonal,
                        int64_t i) const {
    return sums + (((part * p.heads + head) * diagonals + diagonal) * window + i) * size;
  }
};

/// Adds a tile to the thread's two rows of the window, `own_row()` of each half. A query or a key
/// has a score in the tile for exactly one of the two.
__device__ inline void add_to_window(const Attention& p, Tiles& tiles, const TileValues& dscores,
                                     Term term, const Place& at, int feature, SliceValues& low,
                                     SliceValues& high) {
  const int row = own_row(), width = p.slice_width(feature);
  const bool by_key = term == Term::position_q;
  share_weights(tiles, dscores);
  if (term != Term::bias) {
    load_slice(tiles.right, tile,
               by_key ? p.key_tile(p.k, at) : p.query_tile(p.q_for_positions, at), feature, width);
  }
  __syncthreads();
  for (int i = 0; i < tile; ++i) {
    const float weight =
        by_key ? tiles.weights[(i - row + tile) % tile][i] : tiles.weights[i][(row + i) % tile];
    const bool is_high = by_key ? i >= row : row + i < tile;
    if (term == Term::bias) {
      high[0] += is_high ? weight : 0;
      low[0] += is_high ? 0 : weight;
    } else if (is_high) {
      add_scaled(weight, tiles.right[i], width, high);
    } else {
      add_scaled(weight, tiles.right[i], width, low);
    }
  }
  __syncthreads();
}

__global__ void attention_window_grad_kernel(const __grid_constant__ Backward p, const Term term,
                                             const Windows windows) {
  ENCORE_SHARED(Tiles, tiles);
  const int64_t slices = ceil_div(windows.size, slice);
  for (int64_t index = blockIdx.x; index < windows.tasks(p); index += gridDim.x) {
    const int feature = static_cast<int>(index % slices * slice);
    const int64_t diagonal = index / slices % windows.diagonals;
    const int64_t head = index / slices / windows.diagonals % p.heads;
    const int64_t part = index / slices / windows.diagonals / p.heads;
    const int64_t key_minus_query = (diagonal + 1) * tile - round_up(p.queries, tile);
    const int64_t first_query = key_minus_query < 0 ? -key_minus_query : 0;

    SliceValues low{}, high{};
    for (int64_t row = part; row < p.batch; row += windows.parts) {
      for (int64_t query = first_query; query < p.queries; query += tile) {
        const Place at{row, head, query, query + key_minus_query};
        if (!p.sees_any(at)) continue;
        TileValues weights, dscores;
        find_grads(p, tiles, at, weights, dscores);
        add_to_window(p, tiles, dscores, term, at, feature, low, high);
      }
    }
    ENCORE_UNROLL
    for (int i = 0; i < slice / row_threads; ++i) {
      const int d = feature + i * row_threads + own_part();
      if (d >= windows.size) continue;
      global(windows.row(p, part, head, diagonal, own_row()) + d) = low[i];
      global(windows.row(p, part, head, diagonal, own_row() + tile) + d) = high[i];
    }
  }
}

/// The first distance whose row is not before `row`, in the direction that the rows run.
__device__ inline int64_t first_distance(const Attention& p, int64_t row, bool rising) {
  int64_t low = 0, high = p.distances();
  while (low < high) {
    const int64_t middle = (low + high) / 2, found = global(p.position_rows + middle);
    if (rising ? found < row : found > row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

__global__ void attention_window_sum_kernel(const __grid_constant__ Attention p, const Term term,
                                            const Windows windows, const bool rising,
                                            const Array gradient, const int64_t count) {
  // How far the first window starts before the first distance.
  const int64_t lead = round_up(p.queries, tile) - p.queries + 1;
  const bool is_bias = term == Term::bias;
  for (int64_t i = first_item(); i < count; i += item_step()) {
    const int64_t d = i % windows.size, head = is_bias ? i / p.distances() : i / p.size % p.heads;
    const int64_t table_row = is_bias ? i % p.distances() : i / p.size / p.heads;
    const int64_t begin = is_bias ? table_row : first_distance(p, table_row, rising);
    const int64_t end =
        is_bias ? begin + 1 : first_distance(p, table_row + (rising ? 1 : -1), rising);
    float sum = 0;
    for (int64_t position = begin + lead; position < end + lead; ++position) {
      const int64_t diagonal = position / tile, row = position % tile;
      for (int64_t part = 0; part < windows.parts; ++part) {
        if (diagonal > 0) sum += global(windows.row(p, part, head, diagonal - 1, row + tile) + d);
        if (diagonal < windows.diagonals)
          sum += global(windows.row(p, part, head, diagonal, row) + d);
      }
    }
    gradient.at<float>(i) += is_bias ? sum : p.scale * sum;
  }
}

}  // namespace

void add_position_grads(Context& context, const Backward& p, const AttentionArgs& args) {
  if (!args.dposition_k && !args.dposition_q && !args.dposition_bias) return;
  // Enough to occupy a GPU. More parts would only take more working space.
  constexpr int64_t wanted_blocks = 512;
  Windows windows{nullptr, 1, ceil_div(p.queries, tile) + ceil_div(p.keys, tile) - 1,
                  args.dposition_k || args.dposition_q ? p.size : 1};
  windows.parts = std::clamp<int64_t>(wanted_blocks / windows.tasks(p), 1, p.batch);
  windows.sums =
      context.scratch<float>(windows.parts * p.heads * windows.diagonals * window * windows.size);
  const bool rising =
      args.position_rows.empty() || args.position_rows.front() <= args.position_rows.back();
  const auto add = [&](Term term, const View& gradient) {
    if (!gradient) return;
    windows.size = term == Term::bias ? 1 : p.size;
    launch(context, "attention_grad", attention_window_grad_kernel,
           {windows.tasks(p), attention_threads}, p, term, windows);
    const int64_t count = gradient.shape.numel();
    launch(context, "attention_grad", attention_window_sum_kernel, thread_per_item(count), p, term,
           windows, rising, gradient, count);
  };
  add(Term::position_k, args.dposition_k);
  add(Term::position_q, args.dposition_q);
  add(Term::bias, args.dposition_bias);
}

}  // namespace encore::internal::gpu
