// Layer norm and RMS norm. A block takes a row.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

struct Rows {
  Array x, weight;
  int64_t count, channels;
  float epsilon;
  bool subtract_mean;
};

Rows rows_of(const NormArgs& args) {
  const auto epsilon = static_cast<float>(args.epsilon);
  return {args.x, args.weight, args.x.shape[0], args.x.shape[1], epsilon, args.subtract_mean};
}

struct Statistics {
  float mean, inverse_deviation;

  __device__ float normalise(float x) const { return (x - mean) * inverse_deviation; }
};

/// Takes two passes, since a sum of raw squares loses the variance of a row with a large mean.
__device__ inline Statistics statistics(const Rows& rows, int64_t start) {
  const auto channels = static_cast<float>(rows.channels);
  float mean = 0;
  if (rows.subtract_mean) {
    for (int64_t c = threadIdx.x; c < rows.channels; c += blockDim.x) mean += rows.x[start + c];
    mean = across_block(mean, Sum{}) / channels;
  }
  float squares = 0;
  for (int64_t c = threadIdx.x; c < rows.channels; c += blockDim.x) {
    const float centred = rows.x[start + c] - mean;
    squares += centred * centred;
  }
  return {mean, 1 / sqrtf(across_block(squares, Sum{}) / channels + rows.epsilon)};
}

__global__ void layer_norm_kernel(const Rows rows, Array bias, Array y) {
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    const int64_t start = row * rows.channels;
    const Statistics found = statistics(rows, start);
    for (int64_t c = threadIdx.x; c < rows.channels; c += blockDim.x) {
      const float normal = found.normalise(rows.x[start + c]);
      y.set(start + c, normal * rows.weight.value_or(c, 1) + bias.value_or(c, 0));
    }
  }
}

/// `dweights` and `dbiases` are [blocks, channels]: each block adds up its own rows.
__global__ void layer_norm_grad_kernel(const Rows rows, Array dy, Array dx, Array dweights,
                                       Array dbiases) {
  const auto channels = static_cast<float>(rows.channels);
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    const int64_t start = row * rows.channels;
    const Statistics found = statistics(rows, start);
    const bool is_first = row == blockIdx.x;
    float sum = 0, dot = 0;
    for (int64_t c = threadIdx.x; c < rows.channels; c += blockDim.x) {
      const float normal = found.normalise(rows.x[start + c]), grad = dy[start + c];
      const float weighted = grad * rows.weight.value_or(c, 1);
      sum += weighted;
      dot += weighted * normal;
      const int64_t own = blockIdx.x * rows.channels + c;
      if (dweights) dweights.set(own, (is_first ? 0 : dweights[own]) + grad * normal);
      if (dbiases) dbiases.set(own, (is_first ? 0 : dbiases[own]) + grad);
    }
    if (!dx) continue;
    const float mean_grad = rows.subtract_mean ? across_block(sum, Sum{}) / channels : 0;
    const float mean_dot = across_block(dot, Sum{}) / channels;
    for (int64_t c = threadIdx.x; c < rows.channels; c += blockDim.x) {
      const float weighted = dy[start + c] * rows.weight.value_or(c, 1);
      const float normal = found.normalise(rows.x[start + c]);
      dx.set(start + c, (weighted - mean_grad - normal * mean_dot) * found.inverse_deviation);
    }
  }
}

}  // namespace

void layer_norm(Context& context, const NormArgs& args) {
  const Rows rows = rows_of(args);
  launch(context, "layer_norm", layer_norm_kernel, block_per_row(rows.count, rows.channels), rows,
         args.bias, args.y);
}

void layer_norm_grad(Context& context, const NormArgs& args) {
  constexpr int64_t max_partial_sums = 1 << 21, max_blocks = 2048, least_rows = 4;
  const Rows rows = rows_of(args);
  const int64_t blocks = std::clamp<int64_t>(
      std::min(rows.count / least_rows, max_partial_sums / rows.channels), 1, max_blocks);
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
