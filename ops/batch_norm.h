#pragma once

#include <encore/core/tensor.h>

// Batch normalisation of [batch, channels] or [batch, time, channels]. `weight` and `bias` are
// optional. Both ops are pure: `nn::BatchNorm` keeps the running statistics.

namespace encore {

struct BatchNormResult {
  /// Zero on padding.
  Tensor output;
  /// Of each channel, outside the tape, in at least f32. The variance is the unbiased one.
  Tensor mean, variance;
};

/// Normalises by the batch's own statistics, which leave out padding.
BatchNormResult batch_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                           double epsilon = 1e-5, const Lengths& lengths = {});

/// Normalises by given statistics.
Tensor batch_norm_with(const Tensor& x, const Tensor& mean, const Tensor& variance,
                       const Tensor& weight = {}, const Tensor& bias = {}, double epsilon = 1e-5);

}  // namespace encore
