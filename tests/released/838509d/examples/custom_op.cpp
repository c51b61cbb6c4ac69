// An op of your own: snake(x, a) = x + sin²(a x) / a. Written as one op it keeps only its inputs,
// and since it is pure, checkpoints can drop and replay it like any other.

#include <iostream>

#include <encore/encore.h>

using namespace encore;

struct Snake : Op {
  std::string_view name() const override { return "snake"; }

  // x is [rows, channels], and a is [channels].
  Tensors forward(const Tensors& inputs) const override {
    const Tensor& x = inputs[0];
    const Tensor& a = inputs[1];
    return {x + square(sin(a * x)) / a};
  }

  Reads reads(const Needs& /*needs*/) const override { return Reads().input(0).input(1); }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor& x = args.input(0);
    const Tensor& a = args.input(1);
    const Tensor slope = sin(2 * a * x);
    Tensors grads(2);
    if (args.needs(0)) grads[0] = args.grad() * (1 + slope);
    if (args.needs(1)) grads[1] = sum(args.grad() * (x * slope - square(sin(a * x)) / a) / a, 0);
    return grads;
  }
};

Tensor snake(const Tensor& x, const Tensor& a) { return apply_op(Snake(), {x, a})[0]; }

int main() {
  const Tensor x = randn({4, 3}, DType::f64).set_requires_grad();
  const Tensor a = uniform({3}, 0.5, 2, DType::f64).set_requires_grad();
  std::cout << snake(x, a) << "\n";

  const auto twice = [](const Tensors& in) {
    return checkpoint([&] { return snake(snake(in[0], in[1]), in[1]); });
  };
  const GradcheckResult result = gradcheck(twice, {x, a});
  std::cout << "gradcheck " << (result ? "passed" : "failed") << "; worst: " << result.report
            << "\n";
  return result ? 0 : 1;
}
