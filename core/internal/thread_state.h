#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace encore {
class Generator;
class Tensor;
struct TapePlan;
}  // namespace encore

namespace encore::internal {

class Backend;
class ForwardTap;
class InputCaster;
class Reclaimer;
class StorageWatcher;
struct DropChoice;
struct Numbering;
struct Region;
struct TaskMutex;

/// The modes that change what ops do. An op must give the same result under any caller, so the ops
/// that it calls see none of them.
struct OpModes {
  bool grad_enabled = true;
  /// An op's forward or backward is running: the ops that it calls are neither recorded nor
  /// counted.
  bool inside_op = false;
  bool detect_anomaly = false;
  /// Every module behaves as in eval mode.
  bool evaluating = false;
  Backend* default_backend = nullptr;
  Generator* generator = nullptr;
  const InputCaster* caster = nullptr;
  ForwardTap* tap = nullptr;
};

/// All that guards set for one thread, as one value. The tasks of a `parallel_for` get a copy.
struct ThreadState : OpModes {
  /// The fields of a `Policy`.
  struct {
    int kind = 0;
    int64_t bytes = 0;
    const TapePlan* plan = nullptr;
  } policy;
  /// The innermost one that is open.
  Region* region = nullptr;
  Reclaimer* reclaimer = nullptr;
  StorageWatcher* watcher = nullptr;
  const DropChoice* drop_choice = nullptr;
  /// Null until the thread needs one. A task of a `parallel_for` has its caller's.
  Numbering* numbering = nullptr;
  /// What the outermost running op was given, and so only reads.
  const std::vector<Tensor>* op_inputs = nullptr;
  /// Sums the FLOPs of the ops that the running op calls. Null if nothing asks for them.
  std::atomic<int64_t>* called_flops = nullptr;
  /// Set while other threads have a copy too: see `TaskLock`.
  TaskMutex* task_mutex = nullptr;

  void enter_op(const std::vector<Tensor>* inputs = nullptr,
                std::atomic<int64_t>* flops = nullptr) {
    called_flops = flops;
    if (!inside_op) op_inputs = inputs;
    static_cast<OpModes&>(*this) = {.grad_enabled = false, .inside_op = true};
  }
};

inline ThreadState& thread_state() {
  static thread_local constinit ThreadState state;
  return state;
}

/// Puts the thread's state back as it was at the end of a scope.
class RestoreThreadState {
 public:
  RestoreThreadState() : saved_(thread_state()) {}
  ~RestoreThreadState() { thread_state() = saved_; }
  RestoreThreadState(const RestoreThreadState&) = delete;
  RestoreThreadState& operator=(const RestoreThreadState&) = delete;

 private:
  ThreadState saved_;
};

}  // namespace encore::internal
