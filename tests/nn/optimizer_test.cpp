#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

/// Five steps on sum(w sin w) from [1, -2, 0.5]. The expected values are PyTorch 2.13's, in
/// float64.
template <class Optimizer, class Options>
Tensor after_five_steps(const Options& options) {
  Tensor w = tensor({1, -2, 0.5}).set_requires_grad();
  Optimizer optimizer({w, w}, options);  // listed twice, updated once
  for (int step = 0; step < 5; ++step) {
    optimizer.zero_grad();
    backward(sum(sin(w) * w));
    optimizer.step();
  }
  return w;
}

TEST_CASE("SGD follows PyTorch") {
  const auto run = after_five_steps<nn::SGD, nn::SGDOptions>;
  CHECK_VALUES(run({.lr = 0.1}), 0.4095543, -1.9352839, 0.1726899);
  CHECK_VALUES(run({.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05}), -0.4166261, -1.6014067,
               -0.2785038);
  CHECK_VALUES(run({.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05, .nesterov = true}),
               -0.3640228, -1.2808989, -0.2040314);
}

TEST_CASE("AdamW follows PyTorch") {
  const auto run = after_five_steps<nn::AdamW, nn::AdamWOptions>;
  CHECK_VALUES(run({.lr = 0.1}), 0.499114, -1.5267346, 0.0238575);
  CHECK_VALUES(run({.lr = 0.05, .beta1 = 0.8, .beta2 = 0.9, .epsilon = 1e-3, .weight_decay = 0.3}),
               0.6854902, -1.6257044, 0.2257527);
  CHECK_ERROR(run({.lr = -1}), "learning rate");
  CHECK_ERROR(run({.beta2 = 1}), "beta2");
}

TEST_CASE("a step changes all parameters that have gradients or none, and invalidates old tapes") {
  nn::Linear layer(4, 4);
  const Tensor idle = ones({2}).set_requires_grad();
  const Tensor before = clone(layer.weight.detach());
  nn::AdamW optimizer({layer.weight, layer.bias, idle});
  const Tensor loss = sum(layer(layer(ones({4}))));
  backward(loss, {.retain_tape = true});
  {
    const MemoryLimit limit(default_device(), live_bytes() + 2 * layer.weight.bytes());
    CHECK_THROWS_AS(optimizer.step(), OutOfMemory);
  }
  CHECK(same_bits(layer.weight, before));
  optimizer.step();
  CHECK_FALSE(same_bits(layer.weight, before));
  CHECK_VALUES(idle, 1, 1);
  CHECK_ERROR(backward(loss), "linear: a tensor of shape [4, 4]");
}

}  // namespace
}  // namespace encore::test
