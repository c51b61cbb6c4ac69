#pragma once

#include <encore/nn/module.h>
#include <encore/ops/conv.h>

namespace encore::nn {

struct Conv1dOptions {
  int64_t stride = 1, padding = 0, dilation = 1, groups = 1;
  bool bias = true;
  /// By default `init::fan_in`, as the bias always is.
  Init weight_init{};
};

/// Over [batch, time, channels].
class Conv1d : public Module {
 public:
  Conv1d(Module* parent, std::string name, int64_t in, int64_t out, int64_t taps,
         const Conv1dOptions& options = {});
  Conv1d(int64_t in, int64_t out, int64_t taps, const Conv1dOptions& options = {})
      : Conv1d(nullptr, "", in, out, taps, options) {}

  Tensor operator()(const Tensor& x) const;
  int64_t output_length(int64_t length) const;

  Parameter weight, bias;

 private:
  ConvOptions options_;
};

}  // namespace encore::nn
