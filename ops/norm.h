#pragma once

#include <cstdint>

#include <encore/core/tensor.h>

// Norms. Each `weight` and `bias` is optional, has one value for each channel (the last dimension),
// and may be f32 beside a half input. Statistics are always found in at least f32.

namespace encore {

Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  double epsilon = 1e-5);
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, double epsilon = 1e-6);

/// Normalises each group of channels of each row of `x` [batch, time, channels] over time. Padding
/// is left out, and becomes zero.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double epsilon = 1e-5, const Lengths& lengths = {});

/// `gain * direction / ‖direction‖`, with the norm over the dimensions in which `gain` has size 1.
Tensor weight_norm(const Tensor& direction, const Tensor& gain);

}  // namespace encore
