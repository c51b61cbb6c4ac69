// Every row of the table of op cases, checked four ways.

#include <encore/ops/internal/op_cases.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

using internal::OpCase;

bool is_small(const OpCase& op_case) {
  int64_t elements = 0;
  for (const Shape& shape : op_case.shapes) elements += shape.numel();
  return elements <= 250;
}

/// The case's inputs as parameters, behind a cheap op so that a region has to rebuild them.
struct Subject : nn::Module {
  explicit Subject(const OpCase& row) : op_case(row) {
    manual_seed(0);
    for (const Tensor& value : internal::random_inputs(row)) {
      inputs.push_back(
          nn::Parameter(this, to_string(inputs.size()), value.to(DType::f32).to(default_device())));
    }
  }

  nn::StudyResult measure(Policy policy) {
    return nn::study(*this,
                     [&] {
                       const LayerScope layer;
                       Tensors rebuilt;
                       for (const Tensor& input : inputs) rebuilt.push_back(input * 1);
                       return sum(sin(op_case.run(rebuilt)));
                     },
                     {.policy = policy, .steps = 0});
  }

  const OpCase& op_case;
  Tensors inputs;
};

TEST_CASE("every kernel matches its plain reference in f32, bf16 and f16") {
  const bool ok = selftest(default_device(), [](const KernelCheck& check) {
    CHECK_MESSAGE(check.ok, message(check.kernel, " in ", check.dtype, " is off by ", check.error));
  });
  CHECK(ok);
}

TEST_CASE("every op's gradient matches finite differences") {
  const DefaultDevice f64_lives_here(cpu());
  for (const OpCase& op_case : internal::op_cases()) {
    if (!is_small(op_case)) continue;
    manual_seed(0);
    const Tensors inputs = internal::random_inputs(op_case);
    for (const Tensor& input : inputs) input.set_requires_grad();
    if (!op_case.run(inputs).requires_grad()) continue;
    const GradcheckResult result = gradcheck(op_case.run, inputs);
    CHECK_MESSAGE(result.ok, message(op_case.name, ": ", result.report));
  }
}

TEST_CASE("an input's gradient is the same when the others need none") {
  for (const OpCase& op_case : internal::op_cases()) {
    if (!is_small(op_case) || op_case.shapes.size() < 2) continue;
    CAPTURE(op_case.name);
    const Subject subject(op_case);
    const auto loss = [&] {
      manual_seed(1);
      return sum(sin(op_case.run(subject.inputs)));
    };
    const Tensors all = grad(loss(), subject.inputs);
    for (size_t i = 0; i < all.size(); ++i) {
      for (size_t j = 0; j < all.size(); ++j) subject.inputs[j].set_requires_grad(i == j);
      CHECK(same_bits(grad(loss(), {subject.inputs[i]})[0], all[i]));
    }
  }
}

TEST_CASE("every op replays to the same bits, and its dry run is exact") {
  for (const OpCase& op_case : internal::op_cases()) {
    if (!is_small(op_case) && default_device() != cpu()) continue;
    CAPTURE(op_case.name);
    Subject real(op_case);
    const nn::StudyResult plain = real.measure(Policy::none);
    for (const Policy policy : {Policy::none, Policy::cheap, Policy::layers}) {
      const nn::StudyResult result = real.measure(policy);
      CHECK(result.gradient_digest == plain.gradient_digest);
      const DefaultDevice there(meta());
      check_predicts(Subject(op_case).measure(policy), result);
    }
  }
}

}  // namespace
}  // namespace encore::test
