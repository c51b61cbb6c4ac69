#pragma once

#include <functional>
#include <optional>

#include <encore/autograd/policy.h>
#include <encore/core/internal/offload/plan.h>
#include <encore/core/memory.h>
#include <encore/core/offload.h>
#include <encore/nn/module.h>

namespace encore::internal {

/// What the trainer and `study` do for offloading, whether their own option or a scope around them
/// has begun it. Without offloading, nothing.
class OffloadedSteps {
 public:
  /// It moves the model out. A policy's budget becomes the device's limit, since the update must
  /// keep to it too.
  OffloadedSteps(const nn::Module& model, const std::optional<OffloadOptions>& options,
                 Policy policy);

  /// In place of `none`, a budget of the limit: it rebuilds what is cheaper to rebuild than to
  /// move.
  Policy policy() const { return policy_; }

  /// Runs a forward pass, with its weights brought in ahead of their use. If an update is to
  /// follow, its `moments` then come in where backward leaves room.
  void forward(const std::function<void()>& pass, const Tensors& moments = {});

 private:
  Device device_;
  Policy policy_;
  std::optional<Offloading> offloading_;
  std::optional<MemoryLimit> limit_;
  Routine routine_;
};

}  // namespace encore::internal
