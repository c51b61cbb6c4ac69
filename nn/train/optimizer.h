#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::internal {
struct OptimizerControl;
struct UpdatePiece;
}  // namespace encore::internal

namespace encore::nn {

class Module;

/// Parameters that an optimizer treats alike. One that is in two groups belongs to the first.
struct ParameterGroup {
  Tensors parameters;
  /// Multiplies the optimizer's learning rate.
  double lr_factor = 1;
  /// By default, the optimizer's.
  std::optional<double> weight_decay{};
};
using ParameterGroups = std::vector<ParameterGroup>;

/// Two groups: the module's matrices and kernels, and then, with no weight decay, its parameters of
/// one dimension or none, which are the biases and the norms' gains.
ParameterGroups decay_groups(const Module& module);

/// Updates parameters in place from their gradients. One that is frozen, or has no gradient, is
/// left alone. A step allocates all that it needs before it changes anything.
class Optimizer {
 public:
  /// All there is to save for one parameter.
  struct State {
    /// In f32 for a half parameter. With `TrainerOptions::shard_optimizer`, this replica's part.
    Tensors moments{};
    int64_t steps = 0;
  };

  virtual ~Optimizer() = default;

  virtual void step() = 0;
  /// Frees the gradients.
  void zero_grad();

  Tensors parameters() const;
  double learning_rate() const { return learning_rate_; }
  void set_learning_rate(double rate);

  /// Makes the moments of every trainable parameter now, so that `step` allocates nothing.
  void allocate_state();
  /// In the order of `parameters()`. The moments are the optimizer's own, not copies.
  std::vector<State> state() const;
  void set_state(const std::vector<State>& states);

 protected:
  struct Entry : State {
    Tensor parameter;
    double lr_factor;
    std::optional<double> weight_decay;
  };

  /// Each parameter gets `moments` tensors of its own shape, which start as zeros.
  Optimizer(const ParameterGroups& groups, double learning_rate, size_t moments);
  /// For `step` to call once: the entries to update, each with its moments on its parameter's
  /// device, and with this step counted.
  std::vector<Entry*> prepare();

 private:
  friend class AdamW;
  friend class SGD;
  friend struct internal::OptimizerControl;

  void allocate_state(Entry& entry) const;
  /// As `prepare`, but an embedding's gradient may hold only the rows that were used.
  std::vector<Entry*> prepare(bool takes_rows);
  void update(const std::vector<Entry*>& entries,
              const std::function<void(std::span<const internal::UpdatePiece>)>& body) const;

  std::vector<Entry> entries_;
  size_t moments_;
  double learning_rate_ = 0;
  int shard_index_ = 0, shard_count_ = 1;
  bool is_trainers_step_ = false;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const Tensors& parameters, const SGDOptions& options = {})
      : SGD(ParameterGroups{ParameterGroup{parameters}}, options) {}
  explicit SGD(const ParameterGroups& groups, const SGDOptions& options = {});
  void step() override;

 private:
  SGDOptions options_;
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
  explicit AdamW(const Tensors& parameters, const AdamWOptions& options = {})
      : AdamW(ParameterGroups{ParameterGroup{parameters}}, options) {}
  explicit AdamW(const ParameterGroups& groups, const AdamWOptions& options = {});
  void step() override;

 private:
  AdamWOptions options_;
};

}  // namespace encore::nn
