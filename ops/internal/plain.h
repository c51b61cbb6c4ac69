#pragma once

#include <encore/ops/attention.h>
#include <encore/ops/conv.h>
#include <encore/ops/ctc.h>
#include <encore/ops/rotary.h>

// The large ops as their definitions state them, from element-wise ops, views and sums. They are
// slow, and serve as the reference for the kernels.

namespace encore::internal::plain {

Tensor matmul(const Tensor& a, const Tensor& b);
Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvOptions& options);
Tensor conv2d(const Tensor& x, const Tensor& weight, const Conv2dOptions& options);
Tensor softmax(const Tensor& x);
/// Over the last dimension.
Tensor standardize(const Tensor& x, double epsilon);
Tensor group_norm(const Tensor& x, int64_t groups, double epsilon, const Lengths& lengths);
/// These two draw one key, as the ops do.
Tensor dropout(const Tensor& x, double p);
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options);
Tensor rotary(const Tensor& x, const RotaryOptions& options);
Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell_state);
Tensor gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden_state);
/// Each row's loss.
Tensor ctc_loss(const Tensor& logits, const Targets& targets, const CtcOptions& options);

}  // namespace encore::internal::plain
