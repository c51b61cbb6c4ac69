#pragma once

#include <cstdint>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::nn {

/// Updates parameters in place from their gradients. One that is frozen, or has no gradient, is
/// left alone. A step allocates all that it needs before it changes anything.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  virtual void step() = 0;
  /// Frees the gradients.
  void zero_grad();

  Tensors parameters() const;
  double learning_rate() const { return learning_rate_; }
  void set_learning_rate(double rate);

 protected:
  struct Entry {
    Tensor parameter;
    /// In f32 for a half parameter.
    Tensors moments{};
    int64_t steps = 0;
  };

  Optimizer(const Tensors& parameters, double learning_rate);
  /// The entries to update, each with this many moments on its parameter's device.
  std::vector<Entry*> prepare(size_t moments);

 private:
  std::vector<Entry> entries_;
  double learning_rate_ = 0;
};

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const Tensors& parameters, const SgdOptions& options = {});
  void step() override;

 private:
  SgdOptions options_;
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9, beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

/// PyTorch's AdamW, in one pass over each parameter.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const Tensors& parameters, const AdamWOptions& options = {});
  void step() override;

 private:
  AdamWOptions options_;
};

}  // namespace encore::nn
