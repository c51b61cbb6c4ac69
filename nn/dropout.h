#pragma once

#include <utility>

#include <encore/nn/module.h>
#include <encore/ops/dropout.h>

namespace encore::nn {

/// Does nothing in eval mode.
class Dropout : public Module {
 public:
  Dropout(Module* parent, std::string name, double p) : Module(parent, std::move(name)), p_(p) {}
  explicit Dropout(double p) : p_(p) {}

  Tensor operator()(const Tensor& x) const { return dropout(x, probability()); }
  /// `residual + dropout(x)`, in one pass.
  Tensor add(const Tensor& x, const Tensor& residual) const {
    return dropout_add(x, residual, probability());
  }

  double probability() const { return is_training() ? p_ : 0; }

 private:
  double p_;
};

}  // namespace encore::nn
