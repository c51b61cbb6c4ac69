#pragma once

namespace encore {
class Generator;
}

namespace encore::internal {

class Backend;
class InputCaster;
class OpObserver;

/// The modes that guards set for one thread. Work handed to the library's threads inherits them.
struct ThreadState {
  bool grad_enabled = true;
  /// An op's forward or backward is running: the ops that it calls are neither recorded nor
  /// counted.
  bool inside_op = false;
  Backend* default_backend = nullptr;
  Generator* generator = nullptr;
  bool detect_anomaly = false;
  /// Every module behaves as in eval mode.
  bool evaluating = false;
  const InputCaster* caster = nullptr;
  OpObserver* observer = nullptr;

  /// An op must give the same result under any caller, so it sees none of the caller's modes.
  void enter_op() { *this = {.grad_enabled = false, .inside_op = true}; }
};

inline ThreadState& thread_state() {
  static thread_local constinit ThreadState state;
  return state;
}

/// Puts the thread's modes back as they were at the end of a scope.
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
