#pragma once

#include <encore/nn/hookable.h>

namespace encore::nn {

struct LinearOptions {
  bool bias = true;
  /// By default both are `init::fan_in`.
  Init weight_init{}, bias_init{};
};

class Linear : public Hookable {
 public:
  Linear(Module* parent, std::string name, int64_t in, int64_t out,
         const LinearOptions& options = {});
  Linear(int64_t in, int64_t out, const LinearOptions& options = {})
      : Linear(nullptr, "", in, out, options) {}

  Tensor operator()(const Tensor& x) const;

  Parameter weight, bias;
};

}  // namespace encore::nn
