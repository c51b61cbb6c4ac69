#include <cmath>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("loss scaling saves gradients that fp16 would lose, and unscales before clipping") {
  nn::Linear layer(2, 1, {.bias = false, .weight_init = nn::init::constant(1)});
  nn::SGD optimizer(layer.parameters(), {.lr = 0x1p27});
  const auto loss = [&] {
    const Autocast guard(DType::f16);
    return sum(layer(tensor({3, 4}))) * 0x1p-27;
  };
  backward(loss());
  CHECK(nn::grad_norm(layer.parameters()) == 0);
  optimizer.zero_grad();

  nn::LossScaler scaler;
  backward(scaler.scale(loss()));
  CHECK(scaler.unscale(optimizer));
  CHECK(scaler.unscale(optimizer));
  CHECK(nn::clip_grad_norm(layer.parameters(), 1) == 5 * 0x1p-27);
  CHECK_ERROR(scaler.scale(loss()), "already unscaled");
  CHECK(scaler.step(optimizer));
  CHECK_VALUES(layer.weight, -2, -3);

  layer.weight.set_grad(tensor({3, 4}, {1, 2}));
  CHECK(nn::clip_grad_norm({layer.weight, layer.weight}, 1) == 5);
  CHECK_VALUES(layer.weight.grad(), 0.6, 0.8);
}

TEST_CASE("MP5: NaN losses change nothing but the scale, and at its floor are an error") {
  const auto train = [](int bad_steps) {
    Tensor weight = tensor({1, -2}).set_requires_grad();
    nn::AdamW optimizer({weight}, {.lr = 0.1});
    nn::LossScaler scaler({.initial_scale = 1024, .smallest_scale = 1});
    const auto step = [&](double factor) {
      optimizer.zero_grad();
      backward(scaler.scale(sum(square(weight)) * factor));
      return scaler.step(optimizer);
    };
    CHECK(step(1));
    for (int i = 0; i < bad_steps; ++i) {
      if (i < 10) {
        CHECK_FALSE(step(NAN));  // so a schedule does not advance
      } else {
        CHECK_ERROR(step(NAN), "not finite even at a loss scale of 1");
      }
    }
    CHECK(scaler.state().scale == (bad_steps > 0 ? 1 : 1024));
    CHECK(step(1));
    return weight;
  };
  // A second good step gives the same bits only if the moments and step count were left alone.
  CHECK(same_bits(train(200), train(0)));
}

TEST_CASE("MP5: the scale grows to a finite ceiling, and its state can be restored") {
  const Tensor weight = ones({1}).set_requires_grad();
  nn::SGD optimizer({weight}, {.lr = 0});
  const nn::LossScalerOptions options{
      .initial_scale = 4, .largest_scale = 64, .growth_interval = 3};
  const auto steps = [&](nn::LossScaler& scaler, int count) {
    for (int i = 0; i < count; ++i) {
      backward(scaler.scale(sum(weight)));
      scaler.step(optimizer);
      optimizer.zero_grad();
    }
    return scaler.state();
  };
  nn::LossScaler first(options);
  nn::LossScaler second(options);
  second.set_state(steps(first, 5));
  CHECK(second.state() == nn::LossScaler::State{8, 2});
  CHECK(steps(second, 1).scale == 16);
  CHECK(steps(first, 200).scale == 64);
  CHECK_ERROR(first.set_state({0, 0}), "outside");
}

}  // namespace
}  // namespace encore::test
