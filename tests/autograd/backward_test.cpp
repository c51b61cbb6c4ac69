#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

Tensor leaf(double value) { return scalar(value).set_requires_grad(); }

TEST_CASE("gradients add up over paths and over passes") {
  const Tensor x = leaf(3);
  const Tensor y = x * x;
  backward(y * y + y, {.retain_tape = true});
  CHECK(x.grad().item() == 4 * 27 + 6);
  backward(y, {.seed = scalar(2)});
  CHECK(x.grad().item() == 114 + 12);
  CHECK_ERROR(backward(y), "tape was used");
  backward(x);
  CHECK(x.grad().item() == 127);
}

TEST_CASE("backward explains what it cannot do") {
  CHECK_ERROR(backward(scalar(1)), "needs no gradient");
  const Tensor x = ones({2}).set_requires_grad();
  CHECK_ERROR(backward(x * 2), "reduce it to one element");
  CHECK_ERROR(backward(x * 2, {.seed = ones({3})}), "does not fit");
  CHECK_ERROR(grad(sum(x), {ones({2})}), "input 0 needs no gradient");
  CHECK_ERROR(arange(3).set_requires_grad(), "only floats");
  CHECK_ERROR((x * 2).set_requires_grad(false), "not a leaf");
}

TEST_CASE("grad gives chosen gradients, runs only what leads to them, and changes no leaf") {
  const Tensor a = leaf(2);
  const Tensor b = leaf(5);
  const Tensor unused = leaf(1);
  const Tensor square_a = a * a;
  const Tensors grads = grad(square_a * b + b, {square_a, b, unused});
  CHECK(grads[0].item() == 5);
  CHECK(grads[1].item() == 5);
  CHECK_FALSE(grads[2].defined());
  CHECK_FALSE(b.grad().defined());
  backward(square_a);  // its node did not run, so it is still there
  CHECK(a.grad().item() == 4);
}

TEST_CASE("gradients of leaves share no memory with each other or with the seed") {
  const Tensor a = zeros({2}).set_requires_grad();
  const Tensor b = zeros({2}).set_requires_grad();
  const Tensor seed = ones({2});
  backward(a + b, {.seed = seed});
  backward(a + 0, {.seed = seed});
  CHECK_VALUES(a.grad(), 2, 2);
  CHECK_VALUES(b.grad(), 1, 1);
  CHECK_VALUES(seed, 1, 1);
}

TEST_CASE("detach cuts the tape") {
  const Tensor x = leaf(3);
  backward(x * (x * 2).detach());
  CHECK(x.grad().item() == 6);
}

TEST_CASE("a hook sees the complete gradient once, may replace it, and can be removed") {
  const Tensor x = leaf(3);
  std::vector<float> seen;
  const HookHandle watcher = add_grad_hook(x, [&](const Tensor& g) { seen.push_back(g.item()); });
  const Tensor y = x * 2;
  add_grad_hook(y, [](const Tensor& g) { return g * 10; });
  backward(y + y + x);
  CHECK(seen == std::vector<float>{41});
  watcher.remove();
  backward(x * 1);
  CHECK(seen.size() == 1);
  CHECK(x.grad().item() == 42);

  const Tensor z = x * 2;
  add_grad_hook(z, [](const Tensor&) { return ones({2}); });
  CHECK_ERROR(backward(z), "gradient hook: a gradient of f32 [2]");
}

TEST_CASE("a backward that throws has used up its tape, and holds nothing") {
  const Tensor x = ones({1000}).set_requires_grad();
  const int64_t start = live_bytes();
  const Tensor loss = [&] {
    const Tensor inner = exp(exp(x));
    add_grad_hook(inner, [](const Tensor&) { fail("stop"); });
    return sum(exp(inner * 0));
  }();
  CHECK_ERROR(backward(loss), "stop");
  CHECK(live_bytes() == start + loss.bytes());
  CHECK_ERROR(backward(loss), "tape was used");
}

TEST_CASE("the tape keeps only what backward reads, and goes with the loss") {
  nn::Linear layer(100, 1);
  const Tensor x = ones({10, 100}).set_requires_grad();
  const int64_t start = live_bytes();
  const int64_t nodes = tape_stats().live_nodes;
  Tensor y = layer(x + 1);
  CHECK(live_bytes() == start + x.bytes() + y.bytes());
  layer.freeze();
  y = layer(x + 1);
  CHECK(live_bytes() == start + y.bytes());
  y = {};
  CHECK(tape_stats().live_nodes == nodes);
}

TEST_CASE("writes in place are for constants, and for leaves with grad mode off") {
  const Tensor x = leaf(1);
  CHECK_ERROR(x.fill(2), "NoGrad");
  CHECK_ERROR(zeros({}).copy_from(x), "no gradient would reach");
  const Tensor y = exp(x);
  const NoGrad no_grad;
  CHECK_ERROR(y.fill(2), "recorded op");
  Tensor handle = x;
  CHECK_ERROR(handle -= 1, "does not write in place");
  y.detach().fill(2);
  CHECK_ERROR(backward(y), "exp: a tensor of shape [] that its gradient needs was changed");
}

}  // namespace
}  // namespace encore::test
