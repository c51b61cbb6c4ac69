// The gradient of attention's `position_k`. The tiles of one diagonal share a window of it, so a
// block walks down a diagonal and sums for that window. Neighbouring windows overlap by half, and
// the rows of the batch are dealt out to parts; a second kernel adds those sums in a fixed order.

#include <encore/cuda/kernels/attention_grad.cuh>

namespace encore::internal::gpu {
namespace {

/// Sums in working space: [parts, heads, diagonals, window, size]. Diagonal 0 is the tile of the
/// last queries and the first keys.
struct Windows {
  float* sums;
  int64_t parts, diagonals;

  ENCORE_PORTABLE int64_t tasks(const Attention& p) const {
    return parts * p.heads * diagonals * ceil_div(p.size, slice);
  }
  __device__ float* row(const Attention& p, int64_t part, int64_t head, int64_t diagonal,
                        int64_t i) const {
    return sums + (((part * p.heads + head) * diagonals + diagonal) * window + i) * p.size;
  }
};

/// Adds a tile to the thread's two rows of the window, `own_row()` of each half. A query has a key
/// in the tile for exactly one of the two.
__device__ inline void add_to_window(const Attention& p, Tiles& tiles, const TileValues& dscores,
                                     const Positions& queries, int feature, SliceValues& low,
                                     SliceValues& high) {
  const int row = own_row(), width = p.slice_width(feature);
  share_weights(tiles, dscores);
  load_slice(tiles.right, tile, queries, feature, width);
  __syncthreads();
  for (int i = 0; i < queries.count; ++i) {
    const float weight = tiles.weights[i][(row + i) % tile];
    if (row + i < tile) {
      add_scaled(weight, tiles.right[i], width, high);
    } else {
      add_scaled(weight, tiles.right[i], width, low);
    }
  }
  __syncthreads();
}

__global__ void attention_window_grad_kernel(const __grid_constant__ Backward p,
                                             const Windows windows) {
  ENCORE_SHARED(Tiles, tiles);
  const int64_t slices = ceil_div(p.size, slice);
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
        add_to_window(p, tiles, dscores, p.query_tile(p.q_for_positions, at), feature, low, high);
      }
    }
    ENCORE_UNROLL
    for (int i = 0; i < slice / row_threads; ++i) {
      const int d = feature + i * row_threads + own_part();
      if (d >= p.size) continue;
      global(windows.row(p, part, head, diagonal, own_row()) + d) = low[i];
      global(windows.row(p, part, head, diagonal, own_row() + tile) + d) = high[i];
    }
  }
}

__global__ void attention_window_sum_kernel(const __grid_constant__ Attention p,
                                            const Windows windows, const Array dposition_k,
                                            const int64_t count) {
  // How far the first window starts before `position_k`.
  const int64_t lead = round_up(p.queries, tile) - p.queries + 1;
  for (int64_t i = first_item(); i < count; i += item_step()) {
    const int64_t d = i % p.size, head = i / p.size % p.heads,
                  position = i / p.size / p.heads + lead;
    const int64_t diagonal = position / tile, row = position % tile;
    float sum = 0;
    for (int64_t part = 0; part < windows.parts; ++part) {
      if (diagonal > 0) sum += global(windows.row(p, part, head, diagonal - 1, row + tile) + d);
      if (diagonal < windows.diagonals)
        sum += global(windows.row(p, part, head, diagonal, row) + d);
    }
    dposition_k.at<float>(i) += p.scale * sum;
  }
}

}  // namespace

void add_position_key_grad(Context& context, const Backward& p, const View& dposition_k) {
  // Enough to occupy a GPU. More parts would only take more working space.
  constexpr int64_t wanted_blocks = 512;
  Windows windows{nullptr, 1, ceil_div(p.queries, tile) + ceil_div(p.keys, tile) - 1};
  windows.parts = std::clamp<int64_t>(wanted_blocks / windows.tasks(p), 1, p.batch);
  windows.sums =
      context.scratch<float>(windows.parts * p.heads * windows.diagonals * window * p.size);
  launch(context, "attention_grad", attention_window_grad_kernel,
         {windows.tasks(p), attention_threads}, p, windows);
  const int64_t count = dposition_k.shape.numel();
  launch(context, "attention_grad", attention_window_sum_kernel, thread_per_item(count), p, windows,
         dposition_k, count);
}

}  // namespace encore::internal::gpu
