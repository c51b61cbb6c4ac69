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

/// Those that are `ignored` become `ignore_label`.
Tensor checked_labels(std::string_view op, const Tensor& scores, const Tensor& labels,
                      int64_t ignored = ignore_label) {
  check_floating(op, scores);
  Shape expected = labels.shape();
  if (scores.rank() > 0) expected.push_back(scores.size(-1));
  if (scores.rank() == 0 || scores.shape() != expected || scores.size(-1) == 0) {
    fail(op, ": scores ", scores.shape(), " do not fit labels ", labels.shape(),
         ": they need the labels' shape, and then the classes");
  }
  const Tensor marked =
      ignored == ignore_label
          ? labels
          : where(labels == ignored, ignore_label, labels.to(promote(labels.dtype(), DType::i64)));
  return checked_indices(op, marked, scores.size(-1), scores.device(), ignore_label);
}

Tensor reduced(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  if (reduction == Reduction::batchmean)
    return mean_over(losses, losses.rank() > 0 ? losses.size(0) : 1);
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

Tensor reduced_by_label(const Tensor& losses, const Tensor& labels, Reduction reduction) {
  if (reduction != Reduction::mean) return reduced(losses, reduction);
  return mean_over(losses, std::max<int64_t>(count_labels(labels), 1));
}

/// The score of each row's label, or of class 0 where that is ignored.
Tensor at_labels(const Tensor& scores, const Tensor& labels) {
  return squeeze(gather(scores, -1, unsqueeze(maximum(labels, 0), -1)), -1);
}

Tensor soft_cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight,
                          double smoothing) {
  Tensor shares = widened(target);
  if (smoothing > 0)
    shares = shares * (1 - smoothing) + smoothing / static_cast<double>(logits.size(-1));
  return -sum(log_softmax(widened(logits)) * (weight.defined() ? shares * weight : shares), -1);
}

/// The mean over the classes of each one's weighted loss. A class's loss is `log_total` less its
/// logit, so no log-probabilities need be kept.
Tensor loss_of_all_classes(const Tensor& logits, const Tensor& log_total, const Tensor& weight) {
  return weight.defined() ? log_total * mean(weight) - mean(logits * weight, -1)
                          : log_total - mean(logits, -1);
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

Tensor smooth_l1_loss(const Tensor& prediction, const Tensor& target, Reduction reduction,
                      double beta) {
  check_target("smooth_l1_loss", prediction, target);
  if (!(beta >= 0)) fail("smooth_l1_loss: beta cannot be negative, got ", beta);
  const Tensor distance = abs(difference(prediction, target));
  if (beta == 0) return reduced(distance, reduction);
  const Tensor near = clamp(distance, 0, beta);
  return reduced(near * near * (0.5 / beta) + (distance - near), reduction);
}

Tensor kl_div(const Tensor& log_probs, const Tensor& target, Reduction reduction, bool log_target) {
  check_target("kl_div", log_probs, target);
  const Tensor x = widened(log_probs), y = target.to(promote(x.dtype(), target.dtype()));
  const Tensor p = log_target ? exp(y) : y, absent = p == 0;
  const Tensor log_p = log_target ? y : log(where(absent, 1, y));
  return reduced(p * where(absent, 0, log_p - x), reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        Reduction reduction) {
  check_target("binary_cross_entropy_with_logits", logits, target);
  const Tensor x = widened(logits);
  const Tensor y = target.to(x.dtype());
  return reduced(y * softplus(-x) + (1 - y) * softplus(x), reduction);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, Reduction reduction) {
  return cross_entropy(logits, labels, {.reduction = reduction});
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  check_floating("cross_entropy", logits);
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    fail("cross_entropy: label_smoothing must be from 0 to 1, got ", smoothing);
  Tensor weight = options.weight;
  if (weight.defined()) {
    if (logits.rank() == 0 || weight.shape() != Shape{logits.size(-1)})
      fail("cross_entropy: weight ", weight.shape(), " needs one value for each class of ",
           logits.shape());
    weight = weight.to(compute_type(logits.dtype())).to(logits.device());
  }
  if (is_floating(labels.dtype()) && labels.shape() == logits.shape() && logits.rank() > 0)
    return reduced(soft_cross_entropy(logits, labels.to(logits.device()), weight, smoothing),
                   options.reduction);

  const Tensor checked = checked_labels("cross_entropy", logits, labels, options.ignore_index);
  const Tensor scores = smoothing > 0 ? widened(logits) : logits;
  const Tensor plain = apply_op(CrossEntropy(), {scores, checked})[0];
  const Tensor of_labels =
      weight.defined() ? where(checked >= 0, index_select(weight, 0, maximum(checked, 0)), 0)
                       : weight;
  Tensor losses = weight.defined() ? plain * of_labels : plain;
  if (smoothing > 0) {
    const Tensor spread = loss_of_all_classes(scores, plain + at_labels(scores, checked), weight);
    losses = losses * (1 - smoothing) + where(checked >= 0, spread * smoothing, 0);
  }
  if (!weight.defined() || options.reduction != Reduction::mean)
    return reduced_by_label(losses, checked, options.reduction);
  const Tensor total = sum(of_labels);
  return sum(losses) / where(total == 0, 1, total);
}

Tensor nll_loss(const Tensor& log_probs, const Tensor& labels, Reduction reduction) {
  const Tensor checked = checked_labels("nll_loss", log_probs, labels);
  return reduced_by_label(where(checked >= 0, -widened(at_labels(log_probs, checked)), 0), checked,
                          reduction);
}

int64_t count_labels(const Tensor& labels) {
  if (labels.device() == meta()) return labels.numel();
  return labels.numel() - std::ranges::count(indices_of(labels), ignore_label);
}

}  // namespace encore
