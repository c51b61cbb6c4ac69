#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <encore/core/internal/tensor_data.h>

// What the layers above tell an offloader of the future, so that storages come back ahead of their
// use. These are hints: a wrong one costs time, and changes no result. Without offloading they do
// nothing.

namespace encore::internal {

/// For a scope, the storages that some stages of work will use, such as the nodes of a backward
/// pass. It comes before the plans of the scopes around it.
class Plan {
 public:
  explicit Plan(Device device);
  ~Plan();
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// False without offloading, when there is no need to fill it.
  explicit operator bool() const { return offloader_ != nullptr; }

  void add(const Storage& storage);
  void add(const Tensor& x) {
    if (x.defined()) add(*data_of(x).storage);
  }
  void end_stage() { stage_ends_.push_back(end_); }

  /// The first stage that is left is over.
  void pass_stage() {
    if (offloader_) pass_until(stage_ends_.at(passed_++));
  }

 private:
  friend class Routine;
  void pass_until(int64_t place);
  /// In place of stages, each storage is passed when it is used.
  void follow_uses();

  std::shared_ptr<Offloader> offloader_;
  int64_t first_ = 0, end_ = 0;
  std::vector<int64_t> stage_ends_;
  size_t passed_ = 0;
};

/// The order in which forward passes first use a model's weights. It is learnt from the latest, and
/// begins as the order of the list.
class Routine {
 public:
  explicit Routine(Tensors weights) : weights_(std::move(weights)) {}

  /// The plan for one forward pass. Null without offloading.
  std::unique_ptr<Plan> expect();

 private:
  Tensors weights_;
  /// By the offloader's clock.
  int64_t learnt_until_ = 0;
};

/// These will be needed after what is planned, so they come in if there is room to spare. It
/// replaces the device's last such list.
void wish_for(Device device, const Tensors& tensors);
/// Moves out all that is idle, so that what follows does not depend on what came before.
void offload_all(Device device);
/// It has no use in sight, and so is the first to leave.
void set_aside(const Tensor& x);

}  // namespace encore::internal
