#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include <encore/core/dtype.h>
#include <encore/core/internal/cells.h>
#include <encore/core/internal/formulas.h>
#include <encore/core/internal/philox.h>
#include <encore/core/shape.h>

// What each kernel of `Backend` is given, and must do.
//
// Unless a field says otherwise: a view is dense and row-major; the float views of a call share one
// dtype; outputs are uninitialised and overlap no input; sums are made in `compute_type(dtype)`.
// A pointer is aligned only to its element. Spans are host memory that lives for the call.
// Ops have checked every shape and index, and call no kernel with a view that has no elements.

namespace encore::internal {

/// A tensor as a kernel sees it. An optional one that is absent has no data.
struct View {
  void* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;
  /// In elements; never negative; zero where broadcast.
  Shape strides;
  /// While a view has this, offloading leaves the storage where it is.
  std::shared_ptr<const void> lease{};

  explicit operator bool() const { return data != nullptr; }
};

/// `out = formula(operands...)`. Every view has `out`'s shape, of at least one dimension, with any
/// strides and any dtype; neighbouring dimensions are already merged where they can be. Operands
/// are converted to `compute` and the result to `out`'s dtype: a float becomes an integer by
/// `truncate`, a bool by `!= 0`, and a half by rounding to nearest even.
/// `out` may be the very same view as an operand.
struct MapArgs {
  struct Operand {
    View view;
    /// The value of every element where there is no view.
    double constant = 0;
  };
  Formula formula;
  DType compute;
  std::array<Operand, max_operands> operands;
  View out;
};

/// For each pair, `to = from`. Both are [n], of any float dtypes.
struct CastArgs {
  struct Pair {
    View from, to;
  };
  std::span<const Pair> pairs;
};

/// Fills `out` [n], of any dtype, from each element's index `i`.
struct GenerateArgs {
  enum class Kind {
    ramp,     // a + b * i, computed in double
    uniform,  // a + b * uniform_value, computed in float
    normal,   // a + b * normal_value, computed in float
    integer,  // a + integer_value(range b), computed in int64
  };
  Kind kind;
  double a, b;
  RandomKey key;
  View out;
};

/// Reduces `x` [outer, n, inner], of any dtype, to `out` [outer, inner], of any dtype.
/// NaN wins a max or a min; of equal extremes the first is the index.
struct ReduceArgs {
  enum class Kind { sum, max, min, argmax, argmin };
  Kind kind;
  View x, out;
  /// Divides a float sum before it is stored.
  double divisor = 1;
};

/// Running sums, or products, along the middle of [outer, n, inner]. Both views have any one dtype.
struct ScanArgs {
  View x, out;
  bool multiplies = false;
  /// From the last element to the first.
  bool backwards = false;
};

/// Writes the columns of each row's `count` least or greatest elements, in order. NaN is the
/// greatest, and equal elements keep their order.
struct SortArgs {
  View x;        // [rows, n], of any dtype
  View columns;  // [rows, count], i64
  bool descending;
};

/// `index` [outer, m, inner] is i64, with any strides.
/// gather, for any dtype: `picked[o, j, i] = table[o, index[o, j, i], i]`, or zero for index -1.
/// scatter_add, for f32, f64 and i64: `table[o, index[o, j, i], i] += picked[o, j, i]`, in the
/// order of `j`. Here `table` is initialised and has the compute type, while `picked` may be half.
struct IndexArgs {
  View table;  // [outer, n, inner]
  View index;
  View picked;  // [outer, m, inner]
  /// scatter_add only: `=` in place of `+=`.
  bool overwrites = false;
};

/// `out = a · b + bias`. In `a` and `b`, one of the last two strides is 1 and the other is at
/// least the size along the first; the batch stride may be anything, zero included.
struct MatmulArgs {
  View a;     // [batch, m, k]
  View b;     // [batch, k, n]
  View bias;  // [n], optional
  View out;   // [batch, m, n]; without a bias, it may have the factors' compute type
  /// `out` is initialised, and is added to. There is then no bias.
  bool accumulate = false;
};

/// Cross-correlation over time and width, channels last, with zero padding on both sides and no
/// bias. A one-dimensional one has width 1. Each of the three kernels writes one of the views from
/// the other two.
struct ConvArgs {
  struct Axis {
    int64_t stride = 1, padding = 0, dilation = 1;
  };
  View x;       // [batch, time, width, in_channels]
  View weight;  // [out_channels, in_channels / groups, taps, width_taps]
  View y;       // [batch, out_time, out_width, out_channels]; may stop short in time
  Axis time, width;
  int64_t groups;
};

/// Along rows. A row that is all -inf gives zeros, or -inf as a logarithm.
/// Forward writes `y` from `x`; backward writes `dx` from `y` and `dy`. `y` and `dy` have one dtype
/// and `x` and `dx` may have another, of the same compute type.
struct SoftmaxArgs {
  bool logarithm;
  View x, y, dy, dx;  // [rows, n]
};

/// Forward writes `y`. Backward finds the statistics again, and writes those of `dx`, `dweight` and
/// `dbias` that are present. The four parameter views are optional and have the compute type.
///
/// layer_norm: `x` is [rows, channels], and each row is normalised.
/// group_norm: `x` is [batch, time, channels], and each group of channels of each row is normalised
/// over the row's length. Padding is never read; there `y` and `dx` are zero.
struct NormArgs {
  View x, weight, bias, y;
  View dy, dx, dweight, dbias;
  double epsilon;
  /// layer_norm only. False gives RMS norm.
  bool subtract_mean = true;
  /// group_norm only. A length per row, which may be zero.
  int64_t groups = 1;
  std::span<const int64_t> lengths;
  /// layer_norm only. `dx` is initialised, and is added to.
  bool adds_to_dx = false;
};

/// The activations that dropout can apply on its way, or whose gradients it can.
#define ENCORE_DROPOUT_ACTIVATIONS(X) X(relu) X(gelu) X(gelu_tanh) X(silu)

/// `out = residual + (kept ? formula(x, at) * scale : 0)`, all [rows, n]. `residual` is optional,
/// and may have the compute type.
struct DropoutArgs {
  View x, residual, out;
  DropoutMask mask;
  /// `copy`, one of the activations above, or with `at` the gradient of one.
  Formula formula = Formula::copy;
  View at{};
};

/// `out = dropout(softmax(scale * q · kᵀ + bias)) · v`, for each row and head, in tiles.
///
/// Query `i` and key `j` are at distance `d = j - i + queries - 1`, and read row
/// `r = position_rows[d]` of the position tables. Each of these that is present adds to their
/// score: `scale * q_for_positions[i] · position_k[r]`, `scale * position_q[r] · k[j]`,
/// `position_bias[d]`.
///
/// Query `i` is placed at key `p = i + keys - queries`. It sees key `j` if `j < key_lengths[row]`,
/// `|j - p| <= window` and, when causal, `j <= p`. There may be fewer heads of keys and values than
/// of queries: each then serves a group of neighbouring query heads.
/// Keys and values beyond a row's length may hold anything, NaN included; their gradients are zero.
/// A query that sees nothing, or only scores of -inf, gives zeros and a `logsumexp` of -inf.
/// The dropout mask is that of a [batch * heads * queries, keys] tensor.
///
/// Forward writes `out` and `logsumexp`. Backward reads them and `dout`. Of the gradients that are
/// present, it adds to `dbias`, and writes the others. If `dq_for_positions`
/// is the very same view as `dq`, that gets the sum of the two.
struct AttentionArgs {
  View q;           // [batch, queries, heads, size]; the last stride is 1, the others anything
  View k, v;        // [batch, keys, key heads, size]; likewise
  View bias;        // [batch, heads, queries, keys], optional; compute type; any strides
  View out;         // as q, dense
  View logsumexp;   // [batch, heads, queries]; compute type
  View dout;        // as out
  View dq, dk, dv;  // as q, k and v
  View dbias;       // as bias; initialised; sums over the dimensions whose stride is zero
  std::span<const int64_t> key_lengths;  // one per row
  bool causal;
  double scale;
  DropoutMask dropout;
  /// One per distance; never rising or never falling. Given with either table.
  std::span<const int64_t> position_rows;
  View q_for_positions;           // as q; given with position_k
  View position_k, position_q;    // [rows, heads, size], each optional
  View position_bias;             // [heads, queries + keys - 1], optional; compute type
  View dq_for_positions;          // as q
  View dposition_k, dposition_q;  // as the tables; compute type
  View dposition_bias;            // as position_bias
  /// `dposition_bias` is initialised, and is added to.
  bool adds_to_position_bias = false;
  int64_t window = INT64_MAX;
  /// One per row, or none. Beyond these nothing reads `out`, and `dout` is zero. So a back end may
  /// skip those queries, and write zeros for them.
  std::span<const int64_t> query_lengths{};

  /// The least and the greatest `j - i` that a query sees, within `-queries` to `keys`.
  int64_t least_ahead() const { return k.shape[1] - q.shape[1] - std::min(window, k.shape[1]); }
  int64_t most_ahead() const {
    return k.shape[1] - q.shape[1] + (causal ? 0 : std::min(window, q.shape[1]));
  }
  int64_t group() const { return q.shape[2] / k.shape[2]; }
};

/// Rotary positions. Pair `i` of each head turns by the angle `position * frequencies[i]`. The pair
/// is features `i` and `i + pairs`, or if interleaved `2 * i` and `2 * i + 1`. Features beyond the
/// pairs are copied.
struct RotaryArgs {
  View x;          // [batch, time, heads, size]; the last stride is 1, the others anything
  View out;        // as x, dense
  View positions;  // [batch, time], optional; compute type; any strides. By default, the time
  int64_t offset;  // added to each position
  std::span<const float> frequencies;
  bool interleaved;
  /// Turns the other way, which is the gradient.
  bool inverse;
};

/// The element-wise part of one step of an LSTM or a GRU, or of its backward. `cells.h` has the
/// formulas. Each view is [rows, a multiple of `size`], in the compute type; absent if not used.
struct CellArgs {
  Cell cell;
  int64_t rows, size;
  std::array<View, cells::part_count> parts;
};

/// Every back end serves head sizes up to this.
constexpr int64_t max_head_size = 256;

/// Attention of one query a row over a cache: `out = softmax(scale * q · kᵀ + bias) · v`. A row
/// finds its key and value `j` in slot `slots[row, j]`, so rows share a history without copying it.
/// Nothing beyond a row's length is read. A row that sees nothing, or only -inf, gives zeros.
struct CachedAttentionArgs {
  View q, out;   // [rows, heads, size]
  View k, v;     // [slots, heads, capacity, size]
  View slots;    // [rows, keys], i64; any strides
  View lengths;  // [rows], i64, at most `keys`; optional
  View bias;     // [heads, keys], optional; compute type; any strides
  double scale;
};

/// Finds the `count` columns of the highest rank in each row, best first; of equal ones, the first.
/// A column's rank is its score, with NaN as +inf. One of rank -inf is never chosen: a row that
/// runs out has column -1, with score and rank -inf.
///
/// When sampling, a rank is `score / temperature` plus `gumbel_value` (choice.h), which makes the
/// choices draws without replacement from the softmax of the first term. Only the `top_k` best
/// scores take part, and of those the fewest that hold `top_p` of their probability; a score that
/// ties with the last one stays.
struct ChooseArgs {
  struct Sampling {
    float temperature, top_p;
    int64_t top_k;  // zero keeps all
    RandomKey key;
  };
  View scores;  // [rows, n], f32; n is at most 2^24
  View out;     // [rows, count, 3], f32: column, score, rank
  bool samples = false;
  Sampling sampling{};
};

/// Forward writes `loss = logsumexp(row) - row[label]` and `logsumexp`. Backward writes
/// `dlogits = (exp(row - logsumexp) - onehot) * dloss`. A row with a negative label is not read,
/// and gets zeros in all three. `dlogits` may be the very same view as `logits`.
struct CrossEntropyArgs {
  View logits, dlogits;         // [rows, classes]
  View labels;                  // [rows], i64
  View loss, logsumexp, dloss;  // [rows], compute type
};

/// Connectionist temporal classification, with its sums in double. Forward writes `loss`, the
/// negative log-likelihood of each row. Backward writes the gradient of the logits that `log_probs`
/// came from: `dlogits = (exp(log_probs) - occupancy) * dloss`, and zero on padding.
/// A row with no frames, or with no alignment of any probability, gets zero loss and gradient.
struct CtcArgs {
  View log_probs;    // [batch, time, classes], compute type
  View dlogits;      // the same shape, any float dtype of that compute type
  View loss, dloss;  // [batch], compute type
  /// [batch, steps, 2 * longest target + 1] of 8-byte elements, for the kernel's own use.
  /// `steps` is 2 in forward and `time + 2` in backward.
  View workspace;
  std::span<const int64_t> lengths;        // frames per row
  std::span<const int64_t> labels;         // all targets, one after another
  std::span<const int64_t> label_offsets;  // batch + 1 positions in `labels`
  int64_t blank;
};

/// Cuts each part into chunks, and writes the sum of the squares of each, part after part. So a sum
/// does not depend on what else is in the call.
struct SquaresArgs {
  static constexpr int64_t usual_chunk = 8192;
  std::span<const View> parts;  // each [n], of any float dtype
  View sums;                    // [the chunks of all parts], f32 or f64
  int64_t chunk = usual_chunk;
};

/// Multiplies each part by `factor`, in place.
struct ScaleArgs {
  std::span<const View> parts;  // each [n], of any float dtype
  double factor;
};

/// One step of AdamW, in place, as PyTorch defines it.
struct AdamWArgs {
  struct Entry {
    View weight, grad;  // [n]; an absent `grad` is zeros
    View mean, square;  // [n], compute type
    double learning_rate, weight_decay;
    /// 1 - beta^step for each moment.
    double mean_correction, square_correction;
  };
  std::span<const Entry> entries;
  double beta1, beta2, epsilon;
};

/// Every kernel, as `X(name, its arguments)`. The back ends declare theirs from this one list.
#define ENCORE_KERNELS(X) ENCORE_PLAIN_KERNELS(X) ENCORE_JOINED_KERNELS(X) ENCORE_PRODUCT_KERNELS(X)

/// A new kernel goes here.
#define ENCORE_PLAIN_KERNELS(X)            \
  X(cast_each, CastArgs)                   \
  X(generate, GenerateArgs)                \
  X(scan, ScanArgs)                        \
  X(sort, SortArgs)                        \
  X(gather, IndexArgs)                     \
  X(scatter_add, IndexArgs)                \
  X(softmax, SoftmaxArgs)                  \
  X(softmax_grad, SoftmaxArgs)             \
  X(group_norm_grad, NormArgs)             \
  X(attention, AttentionArgs)              \
  X(attention_grad, AttentionArgs)         \
  X(cached_attention, CachedAttentionArgs) \
  X(rotary, RotaryArgs)                    \
  X(cell, CellArgs)                        \
  X(choose, ChooseArgs)                    \
  X(cross_entropy, CrossEntropyArgs)       \
  X(cross_entropy_grad, CrossEntropyArgs)  \
  X(ctc, CtcArgs)                          \
  X(ctc_grad, CtcArgs)                     \
  X(sum_squares, SquaresArgs)              \
  X(scale, ScaleArgs)                      \
  X(adamw, AdamWArgs)

/// A GPU may do two of these, called one after the other, in one launch.
#define ENCORE_JOINED_KERNELS(X) \
  X(map, MapArgs)                \
  X(reduce, ReduceArgs)          \
  X(dropout, DropoutArgs)        \
  X(layer_norm, NormArgs)        \
  X(layer_norm_grad, NormArgs)   \
  X(group_norm, NormArgs)

/// A GPU leaves these to its libraries.
#define ENCORE_PRODUCT_KERNELS(X) \
  X(matmul, MatmulArgs)           \
  X(conv, ConvArgs)               \
  X(conv_input_grad, ConvArgs)    \
  X(conv_weight_grad, ConvArgs)

}  // namespace encore::internal
