#pragma once

#include <functional>
#include <string>

#include <encore/core/tensor.h>

namespace encore {

struct KernelCheck {
  /// The case's name, with `_grad` after it for the gradients.
  std::string kernel;
  DType dtype;
  /// The largest difference from the reference, over the reference's largest value.
  double error;
  bool ok;
};

/// Runs every kernel of `device`, in f32, bf16 and f16, against a plain reference in f64 on the
/// CPU. Calls `report` after each check, and returns whether all passed.
bool selftest(Device device, const std::function<void(const KernelCheck&)>& report);

}  // namespace encore
