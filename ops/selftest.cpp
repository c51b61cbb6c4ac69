#include <algorithm>
#include <cmath>

#include <encore/autograd/backward.h>
#include <encore/autograd/grad_mode.h>
#include <encore/core/random.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/op_cases.h>
#include <encore/ops/selftest.h>

namespace encore {
namespace {

using internal::OpCase;

/// A case may chain a few ops, each of which rounds its result to 2^-24, 2^-11 or 2^-8.
double tolerance(DType dtype) {
  if (dtype == DType::f32) return 1e-5;
  return dtype == DType::f16 ? 4e-3 : 3e-2;
}

/// Values that every float dtype holds exactly, so that one reference serves them all.
Tensor exact(const Tensor& x) { return x.to(DType::bf16).to(DType::f16).to(DType::f64); }

/// The output and then, if it has any, the inputs' gradients.
Tensors results(const OpCase::Function& function, const Tensors& values, Device device,
                DType dtype) {
  Generator generator(1);
  const UseGenerator use(generator);
  const DefaultDevice there(device);
  Tensors inputs;
  for (const Tensor& value : values)
    inputs.push_back(value.to(dtype).to(device).detach().set_requires_grad());
  const Tensor output = function(inputs);
  if (!output.requires_grad()) return {output};
  const Tensor seed = exact(uniform(output.shape(), -1, 1, DType::f64, cpu()));
  Tensors all = grad(output, inputs, {.seed = seed.to(output.dtype()).to(device)});
  all.insert(all.begin(), output.detach());
  return all;
}

double error_of(const Tensor& actual, const Tensor& expected) {
  if (!actual.defined() || !expected.defined())
    return actual.defined() == expected.defined() ? 0 : INFINITY;
  if (actual.shape() != expected.shape()) return INFINITY;
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double difference = 0;
  double scale = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(got[i] - wanted[i])) return INFINITY;
    difference = std::max(difference, std::abs(got[i] - wanted[i]));
    scale = std::max(scale, std::abs(wanted[i]));
  }
  return is_floating(expected.dtype()) && scale > 0 ? difference / scale : difference;
}

}  // namespace

bool selftest(Device device, const std::function<void(const KernelCheck&)>& report) {
  const EnableGrad recording;
  Generator generator(0);
  const UseGenerator use(generator);
  bool all_ok = true;
  for (const OpCase& op_case : internal::op_cases()) {
    Tensors values = internal::random_inputs(op_case);
    std::ranges::transform(values, values.begin(), exact);
    const Tensors expected =
        results(op_case.plain ? op_case.plain : op_case.run, values, cpu(), DType::f64);
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      Tensors actual = results(op_case.run, values, device, dtype);
      actual.resize(expected.size());
      const auto check = [&](const std::string& name, size_t first, size_t last) {
        double error = 0;
        for (size_t i = first; i < last; ++i)
          error = std::max(error, error_of(actual[i], expected[i]));
        all_ok = all_ok && error <= tolerance(dtype);
        report({name, dtype, error, error <= tolerance(dtype)});
      };
      check(op_case.name, 0, 1);
      if (expected.size() > 1) check(op_case.name + "_grad", 1, expected.size());
    }
  }
  return all_ok;
}

}  // namespace encore
