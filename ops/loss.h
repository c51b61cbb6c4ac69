#pragma once

#include <cstdint>

#include <encore/core/tensor.h>

// Losses. Half inputs give f32 losses.

namespace encore {

enum class Reduction { mean, sum, none };

/// A label that adds nothing to a loss, and does not count towards its mean.
constexpr int64_t ignore_label = -100;

/// The prediction and the target must have one shape.
Tensor mse_loss(const Tensor& prediction, const Tensor& target,
                Reduction reduction = Reduction::mean);
Tensor l1_loss(const Tensor& prediction, const Tensor& target,
               Reduction reduction = Reduction::mean);
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        Reduction reduction = Reduction::mean);

/// Log-softmax and negative log-likelihood in one, for `logits` [..., classes] and integer `labels`
/// [...], which may be on the CPU. If every label is ignored, the mean is zero.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     Reduction reduction = Reduction::mean);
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
