// Softmax and cross-entropy. A block takes a row.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

/// `sum` is that of `exp(x - shift)`: zero for a row that is all -inf.
struct Exponentials {
  float shift, sum;
};

__device__ inline Exponentials exponentials(const Array& x, int64_t begin, int64_t end) {
  float maximum = minus_infinity;
  for (int64_t i = begin + threadIdx.x; i < end; i += blockDim.x) maximum = fmaxf(maximum, x[i]);
  const float shift = shift_for(across_block(maximum, Max{}));
  float sum = 0;
  for (int64_t i = begin + threadIdx.x; i < end; i += blockDim.x) sum += expf(x[i] - shift);
  return {shift, across_block(sum, Sum{})};
}

__global__ void softmax_kernel(Array x, Array y, bool logarithm, int64_t rows, int64_t n) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t begin = row * n, end = begin + n;
    const Exponentials found = exponentials(x, begin, end);
    const float sum = found.sum == 0 ? 1 : found.sum;
    const float log_sum = logf(sum);
    for (int64_t i = begin + threadIdx.x; i < end; i += blockDim.x) {
      const float shifted = x[i] - found.shift;
      y.set(i, logarithm ? shifted - log_sum : expf(shifted) / sum);
    }
  }
}

__global__ void softmax_grad_kernel(Array y, Array dy, Array dx, bool logarithm, int64_t rows,
                                    int64_t n) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t begin = row * n + threadIdx.x, end = (row + 1) * n;
    float sum = 0;
    for (int64_t i = begin; i < end; i += blockDim.x) sum += logarithm ? dy[i] : dy[i] * y[i];
    sum = across_block(sum, Sum{});
    for (int64_t i = begin; i < end; i += blockDim.x) {
      dx.set(i, logarithm ? dy[i] - expf(y[i]) * sum : y[i] * (dy[i] - sum));
    }
  }
}

/// A row of logits, in the packs of the whole array: a vocabulary is seldom a multiple of 8.
struct Span {
  int64_t begin, end;
  bool is_aligned;

  /// Calls `body(first element, count, is_packed)` for each of the thread's pieces.
  template <class Body>
  ENCORE_INLINE void for_pieces(const Body& body) const {
    const int64_t step = int64_t{thread_count()} * pack_size;
    for (int64_t i = (begin / pack_size + thread_index()) * pack_size; i < end; i += step) {
      const int64_t first = i < begin ? begin : i, count = smaller(i + pack_size, end) - first;
      body(first, count, is_aligned && count == pack_size);
    }
  }
};

ENCORE_INLINE float log_sum_exp(const Array& x, const Span& row) {
  float maximum = minus_infinity, sum = 0;
  row.for_pieces([&](int64_t i, int64_t count, bool is_packed) {
    const Pack pack = x.load_some(i, count, is_packed, minus_infinity);
    const float before = maximum;
    ENCORE_UNROLL
    for (const float value : pack.values) maximum = fmaxf(maximum, value);
    const float shift = shift_for(maximum);
    sum *= expf(before - shift);
    ENCORE_UNROLL
    for (const float value : pack.values) sum += expf(value - shift);
  });
  const float shift = shift_for(across_block(maximum, Max{}));
  return shift + logf(across_block(sum * expf(maximum - shift), Sum{}));
}

__global__ void cross_entropy_kernel(Array logits, Array labels, Array loss, Array logsumexp,
                                     int64_t rows, int64_t n, bool is_aligned) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t label = labels.at<int64_t>(row);
    const float total = label < 0 ? 0 : log_sum_exp(logits, {row * n, (row + 1) * n, is_aligned});
    if (threadIdx.x != 0) continue;
    logsumexp.set(row, total);
    loss.set(row, label < 0 ? 0 : total - logits[row * n + label]);
  }
}

__global__ void cross_entropy_grad_kernel(Array logits, Array labels, Array logsumexp, Array dloss,
                                          Array dlogits, int64_t rows, int64_t n, bool is_aligned) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t label = labels.at<int64_t>(row);
    const float total = logsumexp[row], scale = dloss[row];
    const Span span{row * n, (row + 1) * n, is_aligned};
    span.for_pieces([&](int64_t i, int64_t count, bool is_packed) {
      Pack pack = logits.load_some(i, label < 0 ? 0 : count, is_packed);
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) {
        const float onehot = j == span.begin + label - i ? 1 : 0;
        pack[j] = label < 0 ? 0 : (expf(pack[j] - total) - onehot) * scale;
      }
      dlogits.set_some(i, count, is_packed, pack);
    });
  }
}

}  // namespace

void softmax(Context& context, const SoftmaxArgs& args) {
  const int64_t rows = args.y.shape[0], n = args.y.shape[1];
  launch(context, "softmax", softmax_kernel, block_per_row(rows, n), args.x, args.y, args.logarithm,
         rows, n);
}

void softmax_grad(Context& context, const SoftmaxArgs& args) {
  const int64_t rows = args.y.shape[0], n = args.y.shape[1];
  launch(context, "softmax_grad", softmax_grad_kernel, block_per_row(rows, n), args.y, args.dy,
         args.dx, args.logarithm, rows, n);
}

void cross_entropy(Context& context, const CrossEntropyArgs& args) {
  const int64_t rows = args.logits.shape[0], n = args.logits.shape[1];
  launch(context, "cross_entropy", cross_entropy_kernel, block_per_row(rows, n), args.logits,
         args.labels, args.loss, args.logsumexp, rows, n, are_packed(pack_size, {args.logits}));
}

void cross_entropy_grad(Context& context, const CrossEntropyArgs& args) {
  const int64_t rows = args.logits.shape[0], n = args.logits.shape[1];
  launch(context, "cross_entropy_grad", cross_entropy_grad_kernel, block_per_row(rows, n),
         args.logits, args.labels, args.logsumexp, args.dloss, args.dlogits, rows, n,
         are_packed(pack_size, {args.logits, args.dlogits}));
}

}  // namespace encore::internal::gpu
