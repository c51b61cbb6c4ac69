#pragma once

#include <atomic>

#include <encore/autograd/internal/node.h>

namespace encore::internal {

/// Finds a *stray* among the leaves of a backward pass: a parameter of a layer that never joined
/// its model, so that the model's optimizer does not have it.
class Strays {
 public:
  void note(const Tensor& leaf) {
    const AutogradData& data = *data_of(leaf).autograd;
    if (data.model_was_warned) warned_ = data.model_was_warned;
    if (!data.model_was_warned && data.is_parameter && data.requires_grad) stray_ = leaf;
  }

  /// Once for each model, and only if the pass has also reached a model that is being optimized.
  void warn_once() const {
    if (!stray_.defined() || !warned_ || warned_->exchange(true)) return;
    warn(message("the loss depends on a parameter of shape ", stray_.shape(),
                 " that is not the model's, so it is neither trained nor saved: give its layer "
                 "`this` and a name, or freeze it"));
  }

 private:
  Tensor stray_;
  std::shared_ptr<std::atomic<bool>> warned_;
};

}  // namespace encore::internal
