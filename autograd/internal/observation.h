#pragma once

#include <memory>
#include <string>
#include <thread>
#include <unordered_map>

#include <encore/autograd/internal/node.h>
#include <encore/autograd/observer.h>
#include <encore/core/internal/memory_hooks.h>
#include <encore/core/internal/task_lock.h>

namespace encore::internal {

/// What is behind an `Observing`: it labels ops, and passes events on.
class Observation final : public StorageWatcher {
 public:
  explicit Observation(Observer& observer);
  ~Observation() override;
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

  /// This thread's innermost one, or null.
  static Observation* current() { return static_cast<Observation*>(thread_state().watcher); }
  /// The same, but null inside an op.
  static Observation* of_ops() { return thread_state().inside_op ? nullptr : current(); }

  /// The module of a forward op that is about to run.
  Label label(const Tensors& inputs);
  /// What an op makes from weights alone without a product, such as a cast, stands for those
  /// weights.
  void note_outputs(const Tensors& inputs, const Tensors& outputs);

  /// Calls one of `Observer`'s functions, on this observer and then on the outer ones.
  void tell(auto event, const auto&... args) {
    const RestoreThreadState restore;
    thread_state().enter_op();
    thread_state().watcher = nullptr;
    const TaskLock lock;
    for (Observation* each = this; each; each = each->outer_) (each->observer_.*event)(args...);
  }
  void on_storage(const Storage& storage, int64_t bytes) noexcept override;
  void on_transfer(const Storage& storage, bool is_write) noexcept override;

 private:
  /// Null unless `x` is a weight, or made from weights alone.
  Label owner_of(const Tensor& x) const;

  Observer& observer_;
  Observation* outer_;
  /// Of the ops that read no weight. Tasks of a `parallel_for` are in different modules at once.
  std::unordered_map<std::thread::id, Label> surroundings_;
  std::unordered_map<const Storage*, Label> from_weights_;
};

}  // namespace encore::internal
