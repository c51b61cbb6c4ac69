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

__global__ void cross_entropy_kernel(Array logits, Array labels, Array loss, Array logsumexp,
                                     int64_t rows, int64_t n) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t label = labels.at<int64_t>(row);
    float total = 0, picked = 0;
    if (label >= 0) {
      const Exponentials found = exponentials(logits, row * n, (row + 1) * n);
      total = found.shift + logf(found.sum);
      picked = logits[row * n + label];
    }
    if (threadIdx.x != 0) continue;
    logsumexp.set(row, total);
    loss.set(row, total - picked);
  }
}

__global__ void cross_entropy_grad_kernel(Array logits, Array labels, Array logsumexp, Array dloss,
                                          Array dlogits, int64_t rows, int64_t n) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t label = labels.at<int64_t>(row);
    const float total = logsumexp[row], scale = dloss[row];
    for (int64_t column = threadIdx.x; column < n; column += blockDim.x) {
      const int64_t i = row * n + column;
      const float onehot = column == label ? 1 : 0;
      dlogits.set(i, label < 0 ? 0 : (expf(logits[i] - total) - onehot) * scale);
    }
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
         args.labels, args.loss, args.logsumexp, rows, n);
}

void cross_entropy_grad(Context& context, const CrossEntropyArgs& args) {
  const int64_t rows = args.logits.shape[0], n = args.logits.shape[1];
  launch(context, "cross_entropy_grad", cross_entropy_grad_kernel, block_per_row(rows, n),
         args.logits, args.labels, args.logsumexp, args.dloss, args.dlogits, rows, n);
}

}  // namespace encore::internal::gpu
