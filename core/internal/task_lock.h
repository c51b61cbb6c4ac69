#pragma once

#include <mutex>

#include <encore/core/internal/thread_state.h>

namespace encore::internal {

struct TaskMutex : std::recursive_mutex {};

/// Guards what the tasks of one `parallel_for` share through their `ThreadState`: regions, budgets,
/// and the user's observers and keep rules, which take no locks. Outside a task it does nothing.
/// It is never held while an op runs.
class TaskLock {
 public:
  TaskLock() : TaskLock(true) {}
  explicit TaskLock(bool is_needed) {
    if (TaskMutex* mutex = thread_state().task_mutex; mutex != nullptr && is_needed)
      lock_ = std::unique_lock<std::recursive_mutex>(*mutex);
  }

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

}  // namespace encore::internal
