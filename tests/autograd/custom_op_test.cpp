#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

/// Gives x * y and x + y, and can be made to go wrong in several ways.
struct Pair : Op {
  enum class Fault { none, wrong_gradient, wrong_shape, undeclared_read, third_output, randomness };
  explicit Pair(Fault planted = Fault::none) : fault(planted) {}

  std::string_view name() const override { return "pair"; }
  Tensors forward(const Tensors& in) const override {
    return {in[0] * in[1], fault == Fault::randomness ? dropout(in[0], 0.5) : in[0] + in[1]};
  }
  Reads reads(const Needs& needs) const override {
    return fault == Fault::undeclared_read ? Reads()
                                           : Reads().input(0, needs[1]).input(1, needs[0]);
  }
  Tensors backward(const BackwardArgs& args) const override {
    Tensors grads(2);
    for (const size_t i : {0, 1}) {
      if (args.needs(i)) grads[i] = args.grad(0) * args.input(1 - i) + args.grad(1);
    }
    if (fault == Fault::wrong_gradient && args.needs(1)) grads[1] *= 1.01;
    if (fault == Fault::wrong_shape) grads[0] = sum(grads[0]);
    if (fault == Fault::third_output) grads[0] = args.grad(2);
    return grads;
  }

  Fault fault;
};

TEST_CASE("a user's op with two outputs is one node, and replays") {
  const Tensor x = tensor({1, 2}).set_requires_grad();
  const TapeStats before = tape_stats();
  const Tensor loss = checkpoint([&] {
    return sum(square(apply_op(Pair(), {x, tensor({3, 4})})[0]));
  });
  CHECK((tape_stats() - before).created_nodes == 3);
  backward(loss);
  CHECK((tape_stats() - before).replayed_nodes == 1);
  CHECK_VALUES(x.grad(), 18, 64);
}

TEST_CASE("an op that breaks its contract is named") {
  const Tensor x = tensor({1, 2}).set_requires_grad();
  const auto step = [&](Pair::Fault fault) { backward(sum(apply_op(Pair(fault), {x, x})[0])); };
  CHECK_ERROR(step(Pair::Fault::wrong_shape), "pair: a gradient of f32 []");
  CHECK_ERROR(step(Pair::Fault::undeclared_read), "pair: backward uses input 1");
  CHECK_ERROR(step(Pair::Fault::third_output), "pair: backward asks for output 2");
  CHECK_ERROR(step(Pair::Fault::randomness), "a replay would differ");
  CHECK(grad_enabled());
}

TEST_CASE("gradcheck passes a right gradient and finds one that is 1% off") {
  const auto check = [](Pair::Fault fault, DType dtype) {
    const Tensors inputs{tensor({1, 2}, cpu()).to(dtype).set_requires_grad(),
                         tensor({3, 4}, cpu()).to(dtype).set_requires_grad()};
    return gradcheck([&](const Tensors& x) { return concat(apply_op(Pair(fault), x)); }, inputs);
  };
  CHECK(check(Pair::Fault::none, DType::f64).ok);
  const GradcheckResult wrong = check(Pair::Fault::wrong_gradient, DType::f64);
  CHECK_FALSE(wrong.ok);
  CHECK(wrong.report.find("of input 1") != std::string::npos);
  CHECK_ERROR(check(Pair::Fault::none, DType::f32), "need f64");
}

}  // namespace
}  // namespace encore::test
