#include <algorithm>

#include <encore/autograd/op.h>
#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/compare.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/loss.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// Inputs: logits and checked labels. Outputs: each row's loss and log-sum-exp.
struct CrossEntropy final : Op {
  std::string_view name() const override { return "cross_entropy"; }

  Tensors forward(const Tensors& inputs) const override {
    const Tensor logits = dense(inputs[0]);
    const Tensor loss = empty(inputs[1].shape(), compute_type(logits.dtype()), logits.device());
    const Tensor logsumexp = empty_like(loss);
    if (loss.numel() > 0) {
      backend_of(loss).cross_entropy({.logits = rows_of(logits),
                                      .dlogits = View(),
                                      .labels = flat(inputs[1]),
                                      .loss = flat(loss),
                                      .logsumexp = flat(logsumexp)});
    }
    return {loss, logsumexp};
  }

  size_t first_private_output() const override { return 1; }
  Reads reads(const Needs&) const override { return Reads().input(0).input(1).output(1); }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor logits = dense(args.input(0));
    const Tensor dloss = dense(args.grad());
    const Tensor dlogits = empty_like(logits);
    if (dloss.numel() > 0) {
      backend_of(logits).cross_entropy_grad({.logits = rows_of(logits),
                                             .dlogits = rows_of(dlogits),
                                             .labels = flat(args.input(1)),
                                             .loss = View(),
                                             .logsumexp = flat(args.output(1)),
                                             .dloss = flat(dloss)});
    }
    return {dlogits};
  }

  static View flat(const Tensor& x) { return view_of(x, {x.numel()}); }
};

Tensor widened(const Tensor& x) { return x.to(compute_type(x.dtype())); }

Tensor difference(const Tensor& prediction, const Tensor& target) {
  const Autocast off(std::nullopt);  // it would narrow the result to a half target's type
  return widened(prediction) - target;
}

/// Broadcasting a target is nearly always a slip, which would train without complaint.
void check_target(std::string_view op, const Tensor& prediction, const Tensor& target) {
  check_floating(op, prediction);
  if (prediction.shape() != target.shape()) {
    fail(op, ": prediction ", prediction.shape(), " and target ", target.shape(),
         " must have one shape");
  }
}

Tensor checked_labels(std::string_view op, const Tensor& scores, const Tensor& labels) {
  check_floating(op, scores);
  Shape expected = labels.shape();
  if (scores.rank() > 0) expected.push_back(scores.size(-1));
  if (scores.rank() == 0 || scores.shape() != expected || scores.size(-1) == 0) {
    fail(op, ": scores ", scores.shape(), " do not fit labels ", labels.shape(),
         ": they need the labels' shape, and then the classes");
  }
  return checked_indices(op, labels, scores.size(-1), scores.device(), ignore_label);
}

Tensor reduced(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

Tensor reduced_by_label(const Tensor& losses, const Tensor& labels, Reduction reduction) {
  if (reduction != Reduction::mean) return reduced(losses, reduction);
  return mean_over(losses, std::max<int64_t>(count_labels(labels), 1));
}

}  // namespace

Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction) {
  check_target("mse_loss", prediction, target);
  return reduced(square(difference(prediction, target)), reduction);
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, Reduction reduction) {
  check_target("l1_loss", prediction, target);
  return reduced(abs(difference(prediction, target)), reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        Reduction reduction) {
  check_target("binary_cross_entropy_with_logits", logits, target);
  const Tensor x = widened(logits);
  const Tensor y = target.to(x.dtype());
  return reduced(y * softplus(-x) + (1 - y) * softplus(x), reduction);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, Reduction reduction) {
  const Tensor checked = checked_labels("cross_entropy", logits, labels);
  return reduced_by_label(apply_op(CrossEntropy(), {logits, checked})[0], checked, reduction);
}

Tensor nll_loss(const Tensor& log_probs, const Tensor& labels, Reduction reduction) {
  const Tensor checked = checked_labels("nll_loss", log_probs, labels);
  const Tensor picked = squeeze(gather(log_probs, -1, unsqueeze(maximum(checked, 0), -1)), -1);
  return reduced_by_label(where(checked >= 0, -widened(picked), 0), checked, reduction);
}

int64_t count_labels(const Tensor& labels) {
  if (labels.device() == meta()) return labels.numel();
  return labels.numel() - std::ranges::count(indices_of(labels), ignore_label);
}

}  // namespace encore
