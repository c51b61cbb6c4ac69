#pragma once

#include <functional>
#include <string>

#include <encore/core/tensor.h>

namespace encore {

struct GradcheckOptions {
  double step = 1e-6;
  /// A derivative may be off by `absolute + relative * |finite difference|`.
  double absolute = 1e-6, relative = 1e-5;
};

struct GradcheckResult {
  bool ok = true;
  /// The worst derivative, in words.
  std::string report;

  explicit operator bool() const { return ok; }
};

/// Compares the whole Jacobian that backward gives with central differences, for each input that
/// needs a gradient. Those inputs must be f64, and are left unchanged. Every call of `function`
/// starts from the same state of the default generator, so it may use dropout.
[[nodiscard]] GradcheckResult gradcheck(const std::function<Tensor(const Tensors&)>& function,
                                        const Tensors& inputs,
                                        const GradcheckOptions& options = {});

}  // namespace encore
