// The gradients of attention's position tables and position bias, by way of `Windows`. Neighbouring
// windows overlap by half, and several distances may share a row of a table; a second kernel adds
// those sums in a fixed order.

#include <vector>

#include <encore/cuda/kernels/attention_grad.cuh>

namespace encore::internal::gpu {
namespace {

enum class Term { position_k, position_q, bias };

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
                                             const Windows windows, float* const sums) {
  ENCORE_SHARED(Tiles, tiles);
  const int width = term == Term::bias ? 1 : windows.width;
  for (int64_t index = blockIdx.x; index < windows.tasks(p); index += gridDim.x) {
    const auto [part, head, diagonal, feature] = windows.task(p, index);
    if (feature >= width) continue;
    const int64_t key_minus_query = windows.key_minus_query(p, diagonal);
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
      if (d >= width) continue;
      const int64_t row = windows.row(p, part, head, diagonal, own_row());
      global(sums + (row * width + d)) = low[i];
      global(sums + ((row + tile) * width + d)) = high[i];
    }
  }
}

constexpr int most_levels = 8;

/// The gradient of a table or of the bias, and the sums that it is made from.
struct Total {
  const float* sums;
  float* gradient;
  int64_t count;
  /// A table's row has the distances from `ranges[2 * row]` up to the next value. The bias has
  /// none.
  const int64_t* ranges;

  ENCORE_PORTABLE int64_t strips() const { return ceil_div(count, warp_size); }
};
struct Totals {
  Total each[3];
  bool adds_to_bias;

  ENCORE_PORTABLE int64_t strips() const {
    return each[0].strips() + each[1].strips() + each[2].strips();
  }
};

/// A block takes 32 elements of a gradient, and its warps share out their distances: the last
/// bucket of a table may have thousands.
__global__ void attention_window_sum_kernel(const __grid_constant__ Attention p,
                                            const Windows windows,
                                            const __grid_constant__ Totals totals) {
  ENCORE_SHARED(float[most_levels][warp_size], of_level);
  const int levels = thread_count() / warp_size;
  // How far the first window starts before the first distance.
  const int64_t lead = round_up(p.queries, windows.side) - p.queries + 1;
  for (int64_t task = blockIdx.x; task < totals.strips(); task += gridDim.x) {
    int64_t strip = task;
    const Total* total = totals.each;
    for (; strip >= total->strips(); ++total) strip -= total->strips();
    const auto [sums, gradient, count, ranges] = *total;
    const bool is_bias = ranges == nullptr;
    const int width = is_bias ? 1 : windows.width;
    const int64_t i = strip * warp_size + lane_index();
    float sum = 0;
    if (i < count) {
      const int64_t d = is_bias ? 0 : i % p.size, row = i / p.size / p.heads;
      const int64_t head = is_bias ? i / p.distances() : i / p.size % p.heads;
      const int64_t begin = is_bias ? i % p.distances() : global(ranges + 2 * row);
      const int64_t end = is_bias ? begin + 1 : global(ranges + (2 * row + 1));
      for (int64_t distance = begin + warp_index(); distance < end; distance += levels) {
        const auto position = static_cast<uint64_t>(distance + lead);
        const auto diagonal = static_cast<int64_t>(position / windows.side);
        const int64_t low =
            windows.row(p, 0, head, diagonal, distance + lead - diagonal * windows.side);
        const int64_t part_step = windows.row(p, 1, 0, 0, 0) * width;
        const auto add = [&](int64_t at) {
          const float* from = total->sums + (at * width + d);
          ENCORE_UNROLL_BY_4
          for (int part = 0; part < static_cast<int>(windows.parts); ++part)
            sum += global(from + part * part_step);
        };
        if (diagonal > 0) add(low - windows.side);
        if (diagonal < windows.diagonals) add(low);
      }
    }
    shared(&of_level[warp_index()][lane_index()]) = sum;
    __syncthreads();
    if (warp_index() == 0 && i < count) {
      for (int level = 1; level < levels; ++level) sum += shared(&of_level[level][lane_index()]);
      if (is_bias && totals.adds_to_bias) sum += global(gradient + i);
      global(gradient + i) = is_bias ? sum : p.scale * sum;
    }
    __syncthreads();
  }
}

}  // namespace

Windows make_windows(Context& context, const Attention& p, const AttentionArgs& args, int side) {
  // Enough to occupy a GPU. More parts would only take more working space.
  constexpr int64_t wanted_blocks = 512;
  const int width =
      args.dposition_k || args.dposition_q ? static_cast<int>(round_up(p.size, 2)) : 1;
  Windows windows{
      nullptr, nullptr, nullptr, 1, ceil_div(p.queries, side) + ceil_div(p.keys, side) - 1,
      side,    width};
  windows.parts = std::clamp<int64_t>(wanted_blocks / windows.tasks(p), 1, p.batch);
  const int64_t rows = windows.parts * p.heads * windows.diagonals * 2 * side;
  if (args.dposition_k) windows.of_k = context.scratch<float>(rows * width);
  if (args.dposition_q) windows.of_q = context.scratch<float>(rows * width);
  if (args.dposition_bias) windows.of_bias = context.scratch<float>(rows);
  return windows;
}

void add_up_windows(Context& context, const Attention& p, const AttentionArgs& args,
                    const Windows& windows) {
  const auto total = [&](const float* sums, const View& gradient, const int64_t* ranges) {
    return Total{sums, static_cast<float*>(gradient.data), gradient ? gradient.shape.numel() : 0,
                 ranges};
  };
  int64_t longest = 1;
  const auto of_table = [&](const float* sums, const View& gradient) {
    std::vector<int64_t> ranges(gradient ? 2 * gradient.shape[0] : 0);
    for (int64_t distance = 0; gradient && distance < p.distances(); ++distance) {
      int64_t* range = &ranges[2 * args.position_rows[distance]];
      if (range[1] == 0) range[0] = distance;
      range[1] = distance + 1;
      longest = std::max(longest, range[1] - range[0]);
    }
    return total(sums, gradient, context.stage<int64_t>(ranges));
  };
  const Totals totals{
      {of_table(windows.of_k, args.dposition_k), of_table(windows.of_q, args.dposition_q),
       total(windows.of_bias, args.dposition_bias, nullptr)},
      args.adds_to_position_bias};
  launch(context, "attention_grad", attention_window_sum_kernel,
         {totals.strips(), threads_for(longest * warp_size, most_levels * warp_size)}, p, windows,
         totals);
}

void add_position_grads(Context& context, const Backward& p, const AttentionArgs& args) {
  if (!args.dposition_k && !args.dposition_q && !args.dposition_bias) return;
  const Windows windows = make_windows(context, p, args, tile);
  const auto find = [&](Term term, float* sums) {
    if (sums == nullptr) return;
    launch(context, "attention_grad", attention_window_grad_kernel,
           {windows.tasks(p), attention_threads}, p, term, windows, sums);
  };
  find(Term::position_k, windows.of_k);
  find(Term::position_q, windows.of_q);
  find(Term::bias, windows.of_bias);
  add_up_windows(context, p, args, windows);
}

}  // namespace encore::internal::gpu
