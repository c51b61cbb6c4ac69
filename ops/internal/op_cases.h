#pragma once

#include <functional>
#include <string>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::internal {

/// One row of the table that drives `selftest`, and the tests of gradients, policies and dry runs.
/// Its functions may draw from the default generator, and make tensors on the default device.
struct OpCase {
  using Function = std::function<Tensor(const Tensors&)>;

  std::string name;
  std::vector<Shape> shapes;
  Function run;
  /// The same from simpler ops, where `run` in f64 would share its tiling with what it checks.
  Function plain{};
};

std::vector<OpCase> op_cases();

/// The case's inputs as f64 on the CPU, in [-2, 2], from the default generator.
Tensors random_inputs(const OpCase& op_case);

}  // namespace encore::internal
