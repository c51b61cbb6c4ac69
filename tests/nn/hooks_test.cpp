// Reaching into a model: its children, hooks on their outputs, and layers that never joined it.

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

struct Network : nn::Module {
  nn::List<nn::Linear> layers{this, "layers", 2, 3, 3};
  nn::Dropout dropout{this, "dropout", 0};

  Tensor operator()(Tensor x) const {
    for (const nn::Linear& layer : layers) x = tanh(layer(x));
    return x;
  }
};

TEST_CASE("a module's children are found in order, and by name") {
  Network model;
  CHECK(model.children() == std::vector<nn::Module*>{&model.layers, &model.dropout});
  CHECK(&model.submodule("layers.1") == &model.layers[1]);
  CHECK(model.layers[1].parent() == &model.layers);
  CHECK_ERROR(model.submodule("layers.2"), "layers has 0, 1");
}

TEST_CASE("a hook reads or replaces a layer's output, once a call, until it is removed") {
  Network model;
  const Tensor x = randn({2, 3}), plain = model(x), first = model.layers[0](x);
  const Tensor shift = ones({3}).set_requires_grad();
  const Tensor expected = tanh(model.layers[1](tanh(first + shift)));
  Tensors seen;
  HookHandle shifting = nn::add_output_hook(
      model.layers[0], [&](const Tensor&, const Tensor& y) { return y + shift; });
  nn::add_output_hook(model.submodule("layers.0"), [&](const Tensor& input, const Tensor& y) {
    CHECK(input.is(x));
    seen.push_back(y.detach());
  });
  const Checkpointing replays(Policy::layers);
  const Tensor hooked = model(x);
  CHECK(same_bits(hooked, expected));
  CHECK(same_bits(grad(sum(hooked), {shift})[0], grad(sum(expected), {shift})[0]));
  REQUIRE(seen.size() == 1);
  CHECK(same_bits(seen[0], first + shift));
  shifting.remove();
  CHECK(same_bits(model(x), plain));
  CHECK_ERROR(nn::add_output_hook(model.layers, nn::OutputHook()), "layers would never call it");
}

TEST_CASE("a hand-written loop is told once of a layer that was not given its parent") {
  Network model;
  nn::Linear other(3, 3);
  const Warnings warnings;
  const auto steps = [&](const auto& layer) {
    for (int step = 0; step < 2; ++step) backward(sum(layer(model(ones({1, 3})))));
    return Warnings::all().size();
  };
  CHECK(steps(other) == 0);  // nothing is being trained
  const nn::SGD of_one_layer(model.layers[1].parameters());
  SUBCASE("a member") {
    CHECK(steps(relu) == 0);
    REQUIRE(steps(other) == 1);
    CHECK(Warnings::all()[0].find("give its layer `this` and a name") != std::string::npos);
  }
  SUBCASE("one that each step makes anew") {
    CHECK(steps([](const Tensor& x) { return nn::Linear(3, 3)(x); }) == 1);
  }
  SUBCASE("but not of a frozen one") {
    other.freeze();
    CHECK(steps(other) == 0);
  }
  SUBCASE("or one with an optimizer of its own") {
    const nn::SGD second(other.parameters());
    CHECK(steps(other) == 0);
  }
}

}  // namespace
}  // namespace encore::test
