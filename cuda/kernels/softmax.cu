// Softmax and cross-entropy. A block takes a row, and a thread keeps its first piece in registers.
// So softmax reads a row once. Of one wider than 4096, the rest is read twice.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/collective.cuh>
#include <encore/cuda/kernels/span.cuh>

namespace encore::internal::gpu {
namespace {

/// `sum` is that of `exp(x - shift)`: zero for a row that is all -inf.
struct Exponentials {
  float shift, sum;
};

/// Leaves the thread's first piece in `kept`.
ENCORE_INLINE Exponentials exponentials(const Array& x, const Spans& spans, int64_t row,
                                        Pack& kept) {
  float maximum = minus_infinity, sum = 0;
  spans.for_pieces(row, [&](const Piece& piece, bool is_first) {
    const Pack pack = piece.load(x, minus_infinity);
    if (is_first) kept = pack;
    const float before = maximum;
    ENCORE_UNROLL
    for (const float value : pack.values) maximum = fmaxf(maximum, value);
    const float shift = shift_for(maximum);
    sum *= expf(before - shift);
    ENCORE_UNROLL
    for (const float value : pack.values) sum += expf(value - shift);
  });
  const float shift = shift_for(across_block(maximum, Max{}));
  return {shift, across_block(sum * expf(maximum - shift), Sum{})};
}

__global__ void __launch_bounds__(max_threads)
    softmax_kernel(const Spans spans, Array x, Array y, bool logarithm) {
  for (int64_t row = blockIdx.x; row < spans.rows; row += gridDim.x) {
    Pack pack{};
    const Exponentials found = exponentials(x, spans, row, pack);
    const float sum = found.sum == 0 ? 1 : found.sum, log_sum = logf(sum);
    spans.for_pieces(row, [&](const Piece& piece, bool is_first) {
      if (!is_first) pack = piece.load(x);
      ENCORE_UNROLL
      for (float& value : pack.values) {
        const float shifted = value - found.shift;
        value = logarithm ? shifted - log_sum : expf(shifted) / sum;
      }
      piece.store(y, pack);
    });
  }
}

__global__ void __launch_bounds__(max_threads)
    softmax_grad_kernel(const Spans spans, Array y, Array dy, Array dx, bool logarithm) {
  for (int64_t row = blockIdx.x; row < spans.rows; row += gridDim.x) {
    Pack values{}, grads{};
    float sum = 0;
    spans.for_pieces(row, [&](const Piece& piece, bool is_first) {
      const Pack value = is_first || !logarithm ? piece.load(y) : Pack{}, grad = piece.load(dy);
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) sum += logarithm ? grad[j] : grad[j] * value[j];
      if (!is_first) return;
      values = value;
      grads = grad;
    });
    sum = across_block(sum, Sum{});
    spans.for_pieces(row, [&](const Piece& piece, bool is_first) {
      if (!is_first) {
        values = piece.load(y);
        grads = piece.load(dy);
      }
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j)
        grads[j] = logarithm ? grads[j] - expf(values[j]) * sum : values[j] * (grads[j] - sum);
      piece.store(dx, grads);
    });
  }
}

__global__ void __launch_bounds__(max_threads)
    cross_entropy_kernel(const Spans spans, Array logits, Array labels, Array loss,
                         Array logsumexp) {
  for (int64_t row = blockIdx.x; row < spans.rows; row += gridDim.x) {
    const int64_t label = labels.at<int64_t>(row);
    Pack unused{};
    const Exponentials found =
        label < 0 ? Exponentials{0, 1} : exponentials(logits, spans, row, unused);
    if (threadIdx.x != 0) continue;
    const float total = found.shift + logf(found.sum);
    logsumexp.set(row, total);
    loss.set(row, label < 0 ? 0 : total - logits[row * spans.n + label]);
  }
}

__global__ void __launch_bounds__(max_threads)
    cross_entropy_grad_kernel(const Spans spans, Array logits, Array labels, Array logsumexp,
                              Array dloss, Array dlogits) {
  for (int64_t row = blockIdx.x; row < spans.rows; row += gridDim.x) {
    const int64_t label = labels.at<int64_t>(row);
    const float total = logsumexp[row], scale = dloss[row];
    spans.for_pieces(row, [&](const Piece& piece, bool) {
      if (label < 0) return piece.store(dlogits, {});
      Pack pack = piece.load(logits);
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) {
        const float onehot = j == row * spans.n + label - piece.first ? 1 : 0;
        pack[j] = (expf(pack[j] - total) - onehot) * scale;
      }
      piece.store(dlogits, pack);
    });
  }
}

Spans spans_of(const View& x, std::initializer_list<Array> arrays) {
  return {x.shape[0], x.shape[1], arrays};
}

}  // namespace

void softmax(Context& context, const SoftmaxArgs& args) {
  const Spans spans = spans_of(args.y, {args.x, args.y});
  launch(context, "softmax", softmax_kernel, spans.grid(), spans, args.x, args.y, args.logarithm);
}

void softmax_grad(Context& context, const SoftmaxArgs& args) {
  const Spans spans = spans_of(args.y, {args.y, args.dy, args.dx});
  launch(context, "softmax_grad", softmax_grad_kernel, spans.grid(), spans, args.y, args.dy,
         args.dx, args.logarithm);
}

void cross_entropy(Context& context, const CrossEntropyArgs& args) {
  const Spans spans = spans_of(args.logits, {args.logits});
  launch(context, "cross_entropy", cross_entropy_kernel, spans.grid(), spans, args.logits,
         args.labels, args.loss, args.logsumexp);
}

void cross_entropy_grad(Context& context, const CrossEntropyArgs& args) {
  const Spans spans = spans_of(args.logits, {args.logits, args.dlogits});
  launch(context, "cross_entropy_grad", cross_entropy_grad_kernel, spans.grid(), spans, args.logits,
         args.labels, args.logsumexp, args.dloss, args.dlogits);
}

}  // namespace encore::internal::gpu
