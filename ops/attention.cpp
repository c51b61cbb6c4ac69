#include <cmath>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/attention.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/dropout_mask.h>
#include <encore/ops/matmul.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// Inputs: q, k, v and an optional bias. Outputs: the result, and each query's log-sum-exp.
class Attention final : public Op {
 public:
  Attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options)
      : scores_(checked_scores(q, k, v, options)),
        size_(q.size(2) / options.heads),
        lengths_(checked_lengths("attention", options.key_lengths, k.size(0), k.size(1))),
        causal_(options.causal),
        scale_(options.scale.value_or(1 / std::sqrt(static_cast<double>(size_)))),
        dropout_(draw_dropout_mask("attention", options.dropout)) {}

  std::string_view name() const override { return "attention"; }

  Tensors forward(const Tensors& inputs) const override {
    const Tensors ready = prepared(inputs);
    const Tensor out = empty_like(ready[0]);
    const Tensor logsumexp =
        empty({scores_[0], scores_[1], scores_[2]}, compute_type(out.dtype()), out.device());
    if (scores_.numel() > 0) {
      backend_of(out).attention(arguments(ready, out, logsumexp));
    } else {
      fill(out, 0);
    }
    return {out, logsumexp};
  }

  int64_t flops(const Tensors&) const override { return 4 * scores_.numel() * size_; }

  /// Forward is two products. Backward has one for each of q, k and v, and one for the weights.
  int64_t backward_flops(int64_t forward, const Needs& needs) const override {
    return forward / 2 * (needs[0] + needs[1] + needs[2] + (needs[0] || needs[1] || needs[3]));
  }

  Tensors backward(const BackwardArgs& saved) const override {
    const Tensors ready =
        prepared({saved.input(0), saved.input(1), saved.input(2), saved.input(3)});
    const Tensor dout = dense(saved.grad());
    Tensors grads(4);
    for (size_t i = 0; i < grads.size(); ++i) {
      if (saved.needs(i)) grads[i] = empty_like(ready[i]);
      if (saved.needs(i) && (i == 3 || scores_.numel() == 0)) fill(grads[i], 0);
    }
    if (scores_.numel() == 0) return grads;
    AttentionArgs args = arguments(ready, saved.output(0), saved.output(1));
    args.dout = by_head(dout);
    args.dq = by_head(grads[0]);
    args.dk = by_head(grads[1]);
    args.dv = by_head(grads[2]);
    args.dbias = as_scores(grads[3]);
    backend_of(dout).attention_grad(args);
    return grads;
  }

  /// The weights in full, from ordinary ops.
  Tensor weights(const Tensor& q, const Tensor& k, const Tensor& bias) const {
    const auto heads_first = [&](const Tensor& x) {
      const Tensor wide = x.to(compute_type(x.dtype()));
      return transpose(reshape(wide, {x.size(0), x.size(1), scores_[1], size_}), 1, 2);
    };
    Tensor scores =
        matmul(heads_first(q) * scale_, transpose(heads_first(mask_by_length(k, lengths_))));
    if (bias.defined()) scores = scores + bias.to(scores.dtype());
    const int64_t keys = scores_[3];
    Tensor seen = reshape(length_mask(lengths_, keys, q.device()), {scores_[0], 1, 1, keys});
    if (causal_) {
      const Tensor last = arange(scores_[2], DType::i64, q.device()) + (keys - scores_[2]);
      seen = seen & (arange(keys, DType::i64, q.device()) <= unsqueeze(last, 1));
    }
    return apply_dropout(softmax(where(seen, scores, -INFINITY)), dropout_).to(q.dtype());
  }

 private:
  static Shape checked_scores(const Tensor& q, const Tensor& k, const Tensor& v,
                              const AttentionOptions& options) {
    check_same_floats("attention", q, {k, v});
    if (q.rank() != 3 || k.rank() != 3 || k.shape() != v.shape() ||
        q.shape().with(1, 0) != k.shape().with(1, 0)) {
      fail("attention: q ", q.shape(), ", k ", k.shape(), " and v ", v.shape(),
           " must be [batch, queries, width], [batch, keys, width] and [batch, keys, width]");
    }
    const int64_t heads = options.heads;
    if (heads < 1 || q.size(2) % heads != 0 || q.size(2) == 0 ||
        q.size(2) / heads > max_head_size) {
      fail("attention: ", heads, " heads must divide the width ", q.size(2), " into heads of 1 to ",
           max_head_size);
    }
    const Shape scores{q.size(0), heads, q.size(1), k.size(1)};
    if (options.bias.defined()) {
      check_floating("attention bias", options.bias);
      if (broadcast_shapes("attention bias", options.bias.shape(), scores) != scores) {
        fail("attention: bias ", options.bias.shape(), " does not fit scores ", scores);
      }
    }
    return scores;
  }

  /// The inputs in the forms that the kernels take.
  static Tensors prepared(Tensors inputs) {
    for (size_t i = 0; i < 3; ++i) {
      if (inputs[i].strides()[2] != 1) inputs[i] = dense(inputs[i]);
    }
    if (inputs[3].defined() && inputs[3].dtype() != compute_type(inputs[0].dtype())) {
      inputs[3] = copy_as(inputs[3], compute_type(inputs[0].dtype()));
    }
    return inputs;
  }

  View by_head(const Tensor& x) const {
    if (!x.defined()) return {};
    const Shape strides = x.is_contiguous() ? dense_strides(x.shape()) : x.strides();
    return view_of(
        strided(x, {x.size(0), x.size(1), scores_[1], size_}, {strides[0], strides[1], size_, 1}));
  }

  View as_scores(const Tensor& bias) const {
    return bias.defined() ? view_of(broadcast_view(bias, scores_)) : View();
  }

  AttentionArgs arguments(const Tensors& inputs, const Tensor& out, const Tensor& logsumexp) const {
    return {.q = by_head(inputs[0]),
            .k = by_head(inputs[1]),
            .v = by_head(inputs[2]),
            .bias = as_scores(inputs[3]),
            .out = by_head(out),
            .logsumexp = view_of(logsumexp),
            .key_lengths = lengths_,
            .causal = causal_,
            .scale = scale_,
            .dropout = dropout_};
  }

  /// [batch, heads, queries, keys].
  Shape scores_;
  int64_t size_;
  Lengths lengths_;
  bool causal_;
  double scale_;
  DropoutMask dropout_;
};

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  return apply_op(Attention(q, k, v, options), {q, k, v, options.bias})[0];
}

AttentionResult attention_with_weights(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options) {
  const Attention op(q, k, v, options);
  return {apply_op(op, {q, k, v, options.bias})[0], op.weights(q, k, options.bias)};
}

}  // namespace encore
