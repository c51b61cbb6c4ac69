// Layer norm and RMS norm. A block takes a row, with a pack to a thread, which stays in registers.
// So a row is read once. Of one wider than 4096, the rest is read again in each pass.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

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

__global__ void __launch_bounds__(max_threads)
    layer_norm_kernel(const Rows rows, const Array bias, const Array y) {
  const Row weights(rows, rows.weight, 0, 1), biases(rows, bias, 0);
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    const Row x(rows, rows.x, row);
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

/// The block's row of an array of [blocks, channels], which sums over the block's rows of the
/// input.
struct PartialSums {
  const Rows& rows;
  const Array& array;
  Pack first{};

  ENCORE_INLINE void add(int64_t row, int64_t c, Pack terms) {
    if (c == Rows::own_channel()) {
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) first[j] += terms[j];
      return;
    }
    const Pack before = row == blockIdx.x ? Pack{} : rows.load(array, blockIdx.x, c);
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) terms[j] += before[j];
    rows.store(array, blockIdx.x, c, terms);
  }
  ENCORE_INLINE void finish() const { rows.store(array, blockIdx.x, Rows::own_channel(), first); }
};

__global__ void __launch_bounds__(max_threads)
    layer_norm_grad_kernel(const Rows rows, const Array dy, const Array dx, const Array dweights,
                           const Array dbiases) {
  const auto channels = static_cast<float>(rows.channels);
  const Row weights(rows, rows.weight, 0, 1);
  PartialSums dweight{rows, dweights}, dbias{rows, dbiases};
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
      rows.store(dx, row, c, pack);
    });
  }
  dweight.finish();
  dbias.finish();
}

}  // namespace

void layer_norm(Context& context, const NormArgs& args) {
  // A block that takes several rows reads the parameters once for all of them.
  constexpr int64_t most_blocks = 4096;
  const Rows rows = rows_of(args);
  launch(context, "layer_norm", layer_norm_kernel,
         block_per_row(std::min(rows.count, most_blocks), rows.channels), rows, args.bias, args.y);
}

void layer_norm_grad(Context& context, const NormArgs& args) {
  constexpr int64_t max_partial_sums = 1 << 21, most_blocks = 2048, least_rows = 4;
  const Rows rows = rows_of(args);
  const int64_t blocks = std::clamp<int64_t>(
      std::min(rows.count / least_rows, max_partial_sums / rows.channels), 1, most_blocks);
  const auto partial_sums = [&](const View& total) {
    if (!total) return View{};
    return dense_view(context.scratch<float>(blocks * rows.channels), DType::f32,
                      {1, blocks, rows.channels});
  };
  const View dweights = partial_sums(args.dweight), dbiases = partial_sums(args.dbias);
  launch(context, "layer_norm_grad", layer_norm_grad_kernel, block_per_row(blocks, rows.channels),
         rows, args.dy, args.dx, dweights, dbiases);
  const auto add_up = [&](const View& parts, const View& total) {
    if (!total) return;
    const View out = dense_view(total.data, total.dtype, {1, rows.channels});
    reduce(context, {ReduceArgs::Kind::sum, parts, out});
  };
  add_up(dweights, args.dweight);
  add_up(dbiases, args.dbias);
}

}  // namespace encore::internal::gpu
