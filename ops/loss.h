#pragma once

#include <cstdint>

#include <encore/core/tensor.h>

// Losses. Half inputs give f32 losses.

namespace encore {

/// `batchmean` is the sum over the size of the first dimension, which is what `kl_div` usually
/// wants.
enum class Reduction { mean, sum, none, batchmean };

/// A label that adds nothing to a loss, and does not count towards its mean.
constexpr int64_t ignore_label = -100;

/// The prediction and the target must have one shape.
Tensor mse_loss(const Tensor& prediction, const Tensor& target,
                Reduction reduction = Reduction::mean);
Tensor l1_loss(const Tensor& prediction, const Tensor& target,
               Reduction reduction = Reduction::mean);
/// Half the square over `beta` where the difference is below that, and linear beyond.
Tensor smooth_l1_loss(const Tensor& prediction, const Tensor& target,
                      Reduction reduction = Reduction::mean, double beta = 1);
/// `target * (log(target) - log_probs)`, which is zero where the target is. With `log_target`, the
/// target is given as a logarithm too.
Tensor kl_div(const Tensor& log_probs, const Tensor& target, Reduction reduction = Reduction::mean,
              bool log_target = false);
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        Reduction reduction = Reduction::mean);

/// Log-softmax and negative log-likelihood in one, for `logits` [..., classes] and integer `labels`
/// [...], which may be on the CPU. If every label is ignored, the mean is zero.
/// Float labels in the shape of the logits are soft: a probability for each class.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     Reduction reduction = Reduction::mean);

struct CrossEntropyOptions {
  /// One for each class. A mean over integer labels is then divided by the sum of their weights.
  Tensor weight{};
  int64_t ignore_index = ignore_label;
  Reduction reduction = Reduction::mean;
  /// The share of each label that is spread evenly over all classes.
  double label_smoothing = 0;
};
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options);

/// The mean `cross_entropy` of `linear(x, weight, bias)`. Where that saves memory, the logits are
/// made a block of rows at a time, and never exist whole. `bias` may be undefined.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& labels);
/// `cross_entropy` for log-probabilities.
Tensor nll_loss(const Tensor& log_probs, const Tensor& labels,
                Reduction reduction = Reduction::mean);

/// How many of `labels` are not `ignore_label`: what these take their mean over. On `meta()`,
/// all of them.
int64_t count_labels(const Tensor& labels);

}  // namespace encore
