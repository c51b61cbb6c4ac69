// Layer norm and RMS norm. A block takes a row, with a pack to a thread, which stays in registers.
// So a row is read once. Of one wider than 4096, the rest is read again in each pass.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/collective.cuh>
#include <encore/cuda/kernels/column_sums.cuh>
#include <encore/cuda/kernels/dropout.cuh>

namespace encore::internal::gpu {
namespace {

struct Rows {
  Array x, weight;
  int64_t count, channels;
  float epsilon;
  bool subtract_mean, is_packed;

  /// Calls `body(first channel)` for each of the thread's packs.
  template <class Body>
  ENCORE_INLINE void for_packs(const Body& body) const {
    ENCORE_NO_UNROLL
    for (int64_t c = own_channel(); c < channels; c += int64_t{thread_count()} * pack_size) body(c);
  }
  static ENCORE_INLINE int64_t own_channel() { return int64_t{thread_index()} * pack_size; }

  /// An absent array gives `rest` throughout.
  ENCORE_INLINE Pack load(const Array& from, int64_t row, int64_t c, float rest = 0) const {
    return from.load_some(row * channels + c, from ? channels - c : 0, is_packed, rest);
  }
  ENCORE_INLINE void store(const Array& to, int64_t row, int64_t c, const Pack& pack) const {
    to.set_some(row * channels + c, to ? channels - c : 0, is_packed, pack);
  }
  /// For packed rows.
  ENCORE_INLINE Pack drop(const Dropping& dropping, int64_t row, int64_t c,
                          const Pack& pack) const {
    const int64_t i = row * channels + c;
    return dropping.apply(pack, i / pack_size, i, pack_size, true);
  }
};

Rows rows_of(const NormArgs& args) {
  const int64_t channels = args.x.shape[1];
  return {args.x,
          args.weight,
          args.x.shape[0],
          channels,
          static_cast<float>(args.epsilon),
          args.subtract_mean,
          are_packed(channels, {args.x, args.weight, args.bias, args.y, args.dy, args.dx})};
}

/// A row of an array, of which the thread holds its first pack.
struct Row {
  const Rows& rows;
  const Array& array;
  int64_t index;
  float rest;
  Pack first;

  ENCORE_INLINE Row(const Rows& of, const Array& from, int64_t row, float absent = 0)
      : rows(of),
        array(from),
        index(row),
        rest(absent),
        first(of.load(from, row, Rows::own_channel(), absent)) {}

  ENCORE_INLINE Pack operator[](int64_t c) const {
    if (c == Rows::own_channel()) return first;
    return rows.load(array, index, c, rest);
  }
};

struct Statistics {
  float mean, inverse_deviation;

  __device__ float normalise(float x) const { return (x - mean) * inverse_deviation; }
};

/// Takes two passes, since a sum of raw squares loses the variance of a row with a large mean.
ENCORE_INLINE Statistics statistics(const Rows& rows, const Row& x) {
  const auto channels = static_cast<float>(rows.channels);
  float mean = 0;
  if (rows.subtract_mean) {
    rows.for_packs([&](int64_t c) {
      const Pack pack = x[c];
      ENCORE_UNROLL
      for (const float value : pack.values) mean += value;
    });
    mean = across_block(mean, Sum{}) / channels;
  }
  float squares = 0;
  rows.for_packs([&](int64_t c) {
    const Pack pack = x[c];
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j)
      squares += j < rows.channels - c ? (pack[j] - mean) * (pack[j] - mean) : 0;
  });
  return {mean, 1 / sqrtf(across_block(squares, Sum{}) / channels + rows.epsilon)};
}

/// `before`, if it has a result, makes the input.
__global__ void __launch_bounds__(max_threads, 1)
    layer_norm_kernel(const Rows rows, const Dropping before, const Array bias, const Array y) {
  const Array source = before.out ? before.x : rows.x;
  const Row weights(rows, rows.weight, 0, 1), biases(rows, bias, 0);
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    Row x(rows, source, row);
    if (before.out && Rows::own_channel() < rows.channels)
      x.first = rows.drop(before, row, Rows::own_channel(), x.first);
    const Statistics found = statistics(rows, x);
    rows.for_packs([&](int64_t c) {
      const Pack weight = weights[c], shift = biases[c];
      Pack pack = x[c];
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) pack[j] = found.normalise(pack[j]) * weight[j] + shift[j];
      rows.store(y, row, c, pack);
    });
  }
}

/// Of the weight's gradient, the bias's, and the last result.
using GradSums = ColumnSums<3>;

/// The block's part of one of the sums.
struct PartialSums {
  const GradSums& all;
  int which;
  Pack first{};

  ENCORE_INLINE void add(int64_t row, int64_t c, Pack terms) {
    if (c == Rows::own_channel()) return add_to(first, terms);
    if (row != blockIdx.x) add_to(terms, all.get(which, part(), c / pack_size));
    all.set(which, part(), c / pack_size, terms);
  }
  ENCORE_INLINE void store() const {
    if (thread_index() < all.packs) all.set(which, part(), thread_index(), first);
  }
  static ENCORE_INLINE int part() { return static_cast<int>(blockIdx.x); }
};

/// `after`, if it has a result, takes `dx` on.
__global__ void __launch_bounds__(max_threads, 1)
    layer_norm_grad_kernel(const Rows rows, const Array dy, const Array dx, const bool adds,
                           const Dropping after, const __grid_constant__ GradSums sums) {
  const auto channels = static_cast<float>(rows.channels);
  const Row weights(rows, rows.weight, 0, 1);
  PartialSums dweight{sums, 0}, dbias{sums, 1}, of_result{sums, 2};
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    const Row x(rows, rows.x, row), grads(rows, dy, row);
    const Statistics found = statistics(rows, x);
    float sum = 0, dot = 0;
    rows.for_packs([&](int64_t c) {
      const Pack weight = weights[c], grad = grads[c];
      Pack terms = x[c];
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) {
        terms[j] = j < rows.channels - c ? grad[j] * found.normalise(terms[j]) : 0;
        sum += grad[j] * weight[j];
        dot += terms[j] * weight[j];
      }
      dweight.add(row, c, terms);
      dbias.add(row, c, grad);
    });
    if (!dx) continue;
    const float mean_grad = rows.subtract_mean ? across_block(sum, Sum{}) / channels : 0;
    const float mean_dot = across_block(dot, Sum{}) / channels;
    rows.for_packs([&](int64_t c) {
      const Pack weight = weights[c], grad = grads[c];
      Pack pack = x[c];
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) {
        pack[j] = (grad[j] * weight[j] - mean_grad - found.normalise(pack[j]) * mean_dot) *
                  found.inverse_deviation;
      }
      if (adds) add_to(pack, rows.load(dx, row, c));
      rows.store(dx, row, c, pack);
      pack = dx.rounded(pack);
      of_result.add(row, c, after.out ? rows.drop(after, row, c, pack) : pack);
    });
  }
  dweight.store();
  dbias.store();
  of_result.store();
  rows.for_packs([&](int64_t c) { sums.finish(PartialSums::part(), c / pack_size); });
}

Dropping dropping_of(const std::optional<DropoutArgs>& args) {
  return args ? Dropping(*args) : Dropping();
}

}  // namespace

bool holds_whole_rows(const NormArgs& args) {
  const Rows rows = rows_of(args);
  return rows.is_packed && rows.channels <= int64_t{max_threads} * pack_size;
}

void layer_norm(Context& context, const NormArgs& args, const std::optional<DropoutArgs>& before) {
  // A block that takes several rows reads the parameters once for all of them.
  constexpr int64_t most_blocks = 4096;
  const Rows rows = rows_of(args);
  launch(context, "layer_norm", layer_norm_kernel,
         block_per_row(std::min(rows.count, most_blocks), rows.channels), rows, dropping_of(before),
         args.bias, args.y);
}

void layer_norm_grad(Context& context, const NormArgs& args,
                     const std::optional<DropoutArgs>& after, const View& column_sums) {
  const Rows rows = rows_of(args);
  const GradSums sums(context, rows.count, rows.channels, {args.dweight, args.dbias, column_sums});
  launch(context, "layer_norm_grad", layer_norm_grad_kernel,
         block_per_row(sums.parts, rows.channels), rows, args.dy, args.dx, args.adds_to_dx,
         dropping_of(after), sums);
}

}  // namespace encore::internal::gpu
