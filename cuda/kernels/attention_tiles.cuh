#pragma once

#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

// What attention's plain kernels share. A block works on 32 queries by 32 keys at a time, in float.
// Four threads share a row of such a tile, with 8 neighbouring columns each: one dropout block.
//
// Heads pass through shared memory in slices of 64 features, and a block writes one slice of its
// result. So registers and shared memory do not grow with the head size; a wider head pays by
// finding its scores once per slice.
//
// A tile's distances lie in a window of 64, each with its row of a position table. Row `i` and
// column `j` of the tile use row `j - i + 32` of the window.

namespace encore::internal::gpu {

constexpr int tile = 32;
constexpr int window = 2 * tile;
constexpr int slice = 64;
constexpr int row_threads = tile / dropout_lanes;
constexpr int attention_threads = tile * row_threads;

/// A thread's columns of a tile, from `own_column()`.
using TileValues = float[dropout_lanes];
/// A thread's features of a slice: every `row_threads`th, from `own_part()`.
using SliceValues = float[slice / row_threads];

__device__ inline int own_row() { return thread_index() / row_threads; }
__device__ inline int own_part() { return thread_index() % row_threads; }
__device__ inline int own_column() { return own_part() * dropout_lanes; }

/// The odd row lengths spread a column over the banks.
struct Tiles {
  float left[tile][slice + 1], right[window][slice + 1];
  float weights[tile][tile + 1];
};

/// A view of four dimensions.
struct Strided {
  Array array;
  int64_t strides[4];

  Strided(const View& view)
      : array(view), strides{view.strides[0], view.strides[1], view.strides[2], view.strides[3]} {}

  __device__ int64_t offset(int64_t a, int64_t b, int64_t c, int64_t d) const {
    return a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
  }
};

/// The positions of one head that a tile or a window covers. Those before `first`, and from `count`
/// on, read as zero.
struct Positions {
  Array array;
  int64_t start, stride;
  int count, first = 0;
  /// For a window: position `i` is row `rows[distance + i]` of its table.
  const int64_t* rows = nullptr;
  int64_t distance = 0;

  __device__ int64_t offset(int i) const {
    return start + (rows != nullptr ? global(rows + (distance + i)) : i) * stride;
  }
};

/// A head of a row of the batch, and the tile's first query and key.
struct Place {
  int64_t row, head, query, key;
};

struct Attention {
  Strided q, k, v, bias, out, q_for_positions;
  Array position_k, position_q, position_bias, logsumexp;
  const int64_t *key_lengths, *position_rows;
  int64_t batch, heads, queries, keys;
  /// As `AttentionArgs` gives them.
  int64_t least_ahead, most_ahead;
  int size, group;
  float scale;
  DropoutMask dropout;

  Attention(Context& context, const AttentionArgs& args)
      : q(args.q),
        k(args.k),
        v(args.v),
        bias(args.bias),
        out(args.out),
        q_for_positions(args.q_for_positions),
        position_k(args.position_k),
        position_q(args.position_q),
        position_bias(args.position_bias),
        logsumexp(args.logsumexp),
        key_lengths(context.stage(args.key_lengths)),
        position_rows(args.position_rows.empty() ? nullptr : context.stage(args.position_rows)),
        batch(args.q.shape[0]),
        heads(args.q.shape[2]),
        queries(args.q.shape[1]),
        keys(args.k.shape[1]),
        least_ahead(args.least_ahead()),
        most_ahead(args.most_ahead()),
        size(static_cast<int>(args.q.shape[3])),
        group(static_cast<int>(args.group())),
        scale(static_cast<float>(args.scale)),
        dropout(args.dropout) {}

  /// A task is a slice of a tile of the `positions` of a head, or of `together` heads.
  ENCORE_PORTABLE int64_t tasks(int64_t positions, int together = 1) const {
    return batch * heads / together * ceil_div(positions, tile) * ceil_div(size, slice);
  }
  struct Task {
    int64_t row, head, position;
    int feature;
  };
  __device__ Task task(int64_t index, int64_t positions, int together = 1) const {
    const int64_t slices = ceil_div(size, slice), tiles = ceil_div(positions, tile);
    const int64_t head = index / slices / tiles * together;
    return {head / heads, head % heads, index / slices % tiles * tile,
            static_cast<int>(index % slices * slice)};
  }

  ENCORE_PORTABLE bool has_window() const { return least_ahead > 1 - queries; }
  /// Where the first tile of `side` keys starts that `query`, or a later one, could see.
  __device__ int64_t first_key(int64_t query, int side = tile) const {
    return query + least_ahead > 0 ? (query + least_ahead) / side * side : 0;
  }
  /// Beyond the last key that a query sees; may be negative.
  __device__ int64_t visible_keys(int64_t row, int64_t query) const {
    return smaller(global(key_lengths + row), query + most_ahead + 1);
  }
  /// False only if no query of the tile sees any of its keys.
  __device__ bool sees_any(const Place& at) const {
    return at.key < visible_keys(at.row, at.query + tile - 1) &&
           at.key + tile > at.query + least_ahead;
  }
  /// The thread's query in `logsumexp`, and its row of the dropout mask.
  __device__ int64_t own_query(const Place& at) const {
    return (at.row * heads + at.head) * queries + at.query + own_row();
  }

  __device__ Positions query_tile(const Strided& x, const Place& at) const {
    return {x.array, x.offset(at.row, at.query, at.head, 0), x.strides[1],
            static_cast<int>(smaller(tile, queries - at.query))};
  }
  __device__ Positions key_tile(const Strided& x, const Place& at) const {
    return {x.array, x.offset(at.row, at.key, at.head / group, 0), x.strides[1],
            static_cast<int>(smaller(tile, global(key_lengths + at.row) - at.key))};
  }
  /// Ends at the position of the tile's first query and the row's last key.
  __device__ Positions position_window(const Array& table, const Place& at) const {
    const int64_t start = at.key - at.query + queries - 1 - tile;
    return {table,
            at.head * size,
            heads * size,
            static_cast<int>(tile + smaller(tile, global(key_lengths + at.row) - at.key)),
            static_cast<int>(start < 0 ? -start : 0),
            position_rows,
            start};
  }
  ENCORE_PORTABLE int64_t distances() const { return queries + keys - 1; }
  __device__ int slice_width(int feature) const {
    return static_cast<int>(smaller(slice, size - feature));
  }
};

/// Whether `attention_mma.cu` serves it, forward and backward. Else the plain kernels do.
bool fits_tensor_cores(const Context& context, const Attention& p);
void attention_on_tensor_cores(Context& context, const Attention& p);

/// Fills whole groups of `row_threads` features, with zeros beyond `width`.
__device__ inline void load_slice(float (*to)[slice + 1], int rows, const Positions& from,
                                  int feature, int width) {
  const int filled = static_cast<int>(round_up(width, row_threads));
  for (int i = thread_index() / warp_size; i < rows; i += attention_threads / warp_size) {
    const bool exists = i >= from.first && i < from.count;
    const int64_t start = exists ? from.offset(i) + feature : 0;
    for (int d = thread_index() % warp_size; d < filled; d += warp_size) {
      to[i][d] = exists && d < width ? from.array[start + d] : 0;
    }
  }
}

/// `sums += weight * features`, for the thread's part of a loaded slice.
__device__ inline void add_scaled(float weight, const float* features, int width,
                                  SliceValues& sums) {
  ENCORE_UNROLL
  for (int i = 0; i < slice / row_threads; ++i) {
    if (i * row_threads < width) sums[i] += weight * features[i * row_threads + own_part()];
  }
}

/// Puts the thread's values in `tiles.weights`, for the block to read after its next barrier.
__device__ inline void share_weights(Tiles& tiles, const TileValues& weights) {
  ENCORE_UNROLL
  for (int j = 0; j < dropout_lanes; ++j) tiles.weights[own_row()][own_column() + j] = weights[j];
}

/// Which of a tile's elements go with a position on the right of a product.
/// Along diagonals, the other factor is the tile's queries, and along key diagonals its keys.
enum class Along { keys, queries, diagonals, key_diagonals };

// The whole block calls each function below that takes `Tiles`, and they are free again on return.

/// `dots += left · rightᵀ`, over the whole head. Along diagonals, `right` is a window.
template <Along Right>
__device__ void add_dot_products(const Attention& p, Tiles& tiles, const Positions& left,
                                 const Positions& right, TileValues& dots) {
  constexpr bool by_key = Right == Along::key_diagonals;
  constexpr bool is_window = by_key || Right == Along::diagonals;
  const int row = own_row(), column = own_column() + (is_window ? tile - row : 0);
  for (int feature = 0; feature < p.size; feature += slice) {
    const int width = p.slice_width(feature);
    load_slice(tiles.left, tile, left, feature, width);
    load_slice(tiles.right, is_window ? window : tile, right, feature, width);
    __syncthreads();
    for (int d = 0; d < width && (by_key || row < left.count); ++d) {
      ENCORE_UNROLL
      for (int j = 0; j < dropout_lanes; ++j)
        dots[j] += tiles.left[by_key ? own_column() + j : row][d] * tiles.right[column + j][d];
    }
    __syncthreads();
  }
}

/// `sums += weights · right`, for the slice that starts at `feature`. Along queries and key
/// diagonals, the weights are transposed; along either diagonals, `right` is a window.
template <Along Right>
__device__ void add_weighted(const Attention& p, Tiles& tiles, const TileValues& weights,
                             const Positions& right, int feature, SliceValues& sums) {
  constexpr bool by_key = Right == Along::key_diagonals;
  constexpr bool is_window = by_key || Right == Along::diagonals;
  const int row = own_row(), width = p.slice_width(feature);
  share_weights(tiles, weights);
  load_slice(tiles.right, is_window ? window : tile, right, feature, width);
  __syncthreads();
  const int count = by_key ? tile : right.count - (is_window ? tile : 0);
  for (int j = 0; j < count; ++j) {
    const float weight =
        by_key || Right == Along::queries ? tiles.weights[j][row] : tiles.weights[row][j];
    const int position = by_key ? row - j + tile : is_window ? j - row + tile : j;
    add_scaled(weight, tiles.right[position], width, sums);
  }
  __syncthreads();
}

/// The tile's scores, which are -inf where a query does not see a key.
__device__ inline void find_scores(const Attention& p, Tiles& tiles, const Place& at,
                                   TileValues& scores) {
  ENCORE_UNROLL
  for (float& score : scores) score = 0;
  add_dot_products<Along::keys>(p, tiles, p.query_tile(p.q, at), p.key_tile(p.k, at), scores);
  if (p.position_k) {
    add_dot_products<Along::diagonals>(p, tiles, p.query_tile(p.q_for_positions, at),
                                       p.position_window(p.position_k, at), scores);
  }
  if (p.position_q) {
    add_dot_products<Along::key_diagonals>(p, tiles, p.key_tile(p.k, at),
                                           p.position_window(p.position_q, at), scores);
  }
  const int64_t query = at.query + own_row(), key = at.key + own_column();
  const int64_t visible = query < p.queries ? p.visible_keys(at.row, query) : 0;
  const int64_t bias_start = p.bias.offset(at.row, at.head, query, key);
  const int64_t distance = at.head * p.distances() + key - query + p.queries - 1;
  ENCORE_UNROLL
  for (int j = 0; j < dropout_lanes; ++j) {
    scores[j] = key + j < visible && key + j >= query + p.least_ahead
                    ? p.scale * scores[j] +
                          p.bias.array.value_or(bias_start + j * p.bias.strides[3], 0) +
                          p.position_bias.value_or(distance + j, 0)
                    : minus_infinity;
  }
}

/// What dropout multiplies each of the thread's probabilities by.
__device__ inline void dropout_factors(const Attention& p, const Place& at, TileValues& factors) {
  RandomBits bits{};
  if (p.dropout.threshold > 0) {
    bits = philox(p.dropout.key, dropout_block(p.own_query(at), at.key + own_column(), p.keys));
  }
  ENCORE_UNROLL
  for (int j = 0; j < dropout_lanes; ++j) {
    const bool kept = dropout_keeps(bits, j, p.dropout.threshold);
    factors[j] = kept ? static_cast<float>(p.dropout.scale) : 0;
  }
}

/// Writes `factor * sums` to the task's part of `to`, which has `positions` in all.
__device__ inline void store_slice(const Attention& p, const Attention::Task& task,
                                   const SliceValues& sums, float factor, const Strided& to,
                                   int64_t positions) {
  const int64_t position = task.position + own_row();
  if (position >= positions) return;
  const int64_t start = to.offset(task.row, position, task.head, 0);
  ENCORE_UNROLL
  for (int i = 0; i < slice / row_threads; ++i) {
    const int d = task.feature + i * row_threads + own_part();
    // A factor of zero gives zeros, whatever the sums hold.
    if (d < p.size) to.array.set(start + d, factor == 0 ? 0 : factor * sums[i]);
  }
}

}  // namespace encore::internal::gpu
