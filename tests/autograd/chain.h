#pragma once

#include <encore/tests/support/tensors.h>

namespace encore::test {

/// `tanh(linear(x))` many times over, with one weight, so that only the values take memory. Op 2i
/// is a product and op 2i + 1 its tanh. So are the values.
template <int64_t Rows, int64_t Width>
struct TanhChain : nn::Module {
  explicit TanhChain(int64_t layers) : length(layers) {}

  Tensor loss() const {
    Tensor x = input;
    for (int64_t i = 0; i < length; ++i) x = tanh(linear(x, weight));
    return sum(x);
  }
  nn::StudyResult measure(Policy policy) {
    return nn::study(*this, [&] { return loss(); }, {.policy = policy, .steps = 0});
  }

  nn::Parameter weight{this, "weight", randn({Width, Width}) * 0.5};
  Tensor input = randn({Rows, Width});
  int64_t length;
};

}  // namespace encore::test
