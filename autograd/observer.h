#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include <encore/autograd/checkpoint.h>
#include <encore/core/device.h>

namespace encore {

namespace internal {
class Observation;
}

enum class Phase { forward, replay, backward };
std::string_view to_string(Phase phase);

/// One run of an op's forward or backward. Its texts and lists last only for the call that is
/// given them.
struct OpInfo {
  Phase phase;
  std::string_view op;
  /// The dotted name of the module whose weight it reads. An op that reads none belongs to the
  /// parent of the last module that did, so a model needs no annotation.
  std::string_view module;
  /// Of a replay: the op whose backward is waiting for it.
  std::string_view needed_by{};
  /// As in `ValueInfo`. They are unknown until the op has been recorded, which is between the begin
  /// and the end of its forward, and stay so if it is not.
  int64_t id = -1;
  std::span<const int64_t> inputs{};
  std::span<const ValueInfo> outputs{};
};

/// A storage that has just been made or freed.
struct MemoryChange {
  Device device;
  /// Tells the storage from all others that are alive.
  const void* storage;
  /// Negative if it was freed.
  int64_t bytes;
  /// Of the device, after the change.
  int64_t live_bytes;
};

/// A write or a read that offloading has just begun. `on_memory` tells when a storage leaves the
/// ledger or enters it again.
struct TransferInfo {
  Device device;
  /// As in `MemoryChange`.
  const void* storage;
  int64_t bytes;
  bool is_write;
};

/// Watches a thread's steps. What it does with tensors itself is neither observed nor recorded.
///
/// It also sees the tasks of a `parallel_for`. Its calls never overlap, but each comes on the
/// thread that runs the op, so one task's op may begin before another's has ended.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Ops that an op calls are part of it. One that throws has no end. A GPU may still be at work.
  virtual void on_begin(const OpInfo& /*op*/) {}
  virtual void on_end(const OpInfo& /*op*/, int64_t /*flops*/) {}
  /// Must not throw, nor make a tensor.
  virtual void on_memory(const MemoryChange& /*change*/) {}
  /// A budget has let go of a value that backward needs. Must not make a tensor.
  virtual void on_drop(const ValueInfo& /*value*/) {}
  /// Must not throw, nor make or free a tensor.
  virtual void on_transfer(const TransferInfo& /*transfer*/) {}
};

/// Shows what this thread does in a scope to an observer, and to those of the scopes around it.
///
/// With a rule, the scope is also a region: the tape keeps the values that the rule names, and
/// rebuilds the rest. Under a budget, those that it names are the last to be dropped.
class Observing {
 public:
  [[nodiscard]] explicit Observing(Observer& observer, KeepRule keep = nullptr);
  ~Observing();
  Observing(const Observing&) = delete;
  Observing& operator=(const Observing&) = delete;

 private:
  std::unique_ptr<internal::Observation> observation_;
  std::unique_ptr<CheckpointRegion> region_;
};

}  // namespace encore
