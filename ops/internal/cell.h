#pragma once

#include <encore/core/tensor.h>

namespace encore::internal {

// One step of a recurrent layer, after its two products, which are [batch, gates * size]. The state
// is [batch, size]. Results have at least f32, so that rounding does not build up over the steps.

/// The next hidden state, and the next cell state.
Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell_state);
/// The next hidden state.
Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden_state);

}  // namespace encore::internal
