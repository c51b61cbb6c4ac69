#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include <encore/autograd/internal/node.h>
#include <encore/autograd/observer.h>
#include <encore/core/internal/memory_hooks.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {

/// What is behind an `Observing`: it labels ops, and passes events on.
class Observation final : public StorageWatcher {
 public:
  explicit Observation(Observer& observer);
  ~Observation() override;
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

  /// This thread's innermost one, or null.
  static Observation* current() { return static_cast<Observation*>(memory_hooks().watcher); }
  /// The same, but null inside an op.
  static Observation* of_ops() { return thread_state().inside_op ? nullptr : current(); }

  /// The module of a forward op that is about to run.
  Label label(const Tensors& inputs);
  /// What an op makes from weights alone without a product, such as a cast, stands for those
  /// weights.
  void note_outputs(const Tensors& inputs, const Tensors& outputs);

  void begin(const OpInfo& op);
  void end(const OpInfo& op, int64_t flops);
  void drop(const ValueInfo& value);
  void on_storage(const Storage& storage, int64_t bytes) noexcept override;

 private:
  template <class Call>
  void tell_all(const Call& call);
  /// Null unless `x` is a weight, or made from weights alone.
  Label owner_of(const Tensor& x) const;

  Observer& observer_;
  Observation* outer_;
  /// Of the ops that read no weight.
  Label surroundings_;
  std::unordered_map<const Storage*, Label> from_weights_;
};

}  // namespace encore::internal
