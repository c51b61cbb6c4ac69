#pragma once

#include <encore/nn/hookable.h>

namespace encore::nn {

struct BatchNormOptions {
  double epsilon = 1e-5;
  /// The share of the running statistics that each batch replaces.
  double momentum = 0.1;
};

/// Over [batch, channels] or [batch, time, channels]. In training mode it uses the batch's own
/// statistics, without padding, and updates the running ones: once a call, under every policy.
class BatchNorm : public Hookable {
 public:
  BatchNorm(Module* parent, std::string name, int64_t channels,
            const BatchNormOptions& options = {});
  explicit BatchNorm(int64_t channels, const BatchNormOptions& options = {})
      : BatchNorm(nullptr, "", channels, options) {}

  Tensor operator()(const Tensor& x, const Lengths& lengths = {}) const;

  Parameter weight, bias;
  Buffer running_mean, running_var, num_batches_tracked;

 private:
  BatchNormOptions options_;
};

}  // namespace encore::nn
