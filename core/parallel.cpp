#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <fstream>
#include <thread>

#include <encore/core/error.h>
#include <encore/core/internal/portable.h>
#include <encore/core/internal/task_lock.h>
#include <encore/core/parallel.h>

namespace encore {
namespace {

constexpr int most_threads = 1024;

int usable_cores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : static_cast<int64_t>(std::thread::hardware_concurrency());
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream container("/sys/fs/cgroup/cpu.max");
  container.imbue(std::locale::classic());
  if (container >> quota >> period && period > 0) {
    cores = std::min(cores, internal::ceil_div(quota, period));
  }
  return static_cast<int>(std::clamp<int64_t>(cores, 1, most_threads));
}

std::atomic<int>& chosen_count() {
  static std::atomic<int> count{usable_cores()};
  return count;
}

/// Kernels follow each other within microseconds, so a thread polls briefly before it sleeps.
void wait_while_equal(const std::atomic<uint32_t>& value, uint32_t old) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value.load() == old) {
    if (std::chrono::steady_clock::now() > give_up) {
      value.wait(old);
    } else {
      std::this_thread::yield();
    }
  }
}

/// Runs one job at a time. Its threads are detached and it is never destroyed, so that it serves
/// static destructors too.
class Workers {
 public:
  /// A child of a fork has none of the threads, so for it they stay busy.
  void abandon() { busy_ = true; }

  /// False, with nothing run, if the threads are taken.
  bool try_run(int64_t count, int threads, const std::function<void(int64_t)>& task) {
    if (busy_.exchange(true)) return false;
    const auto helpers = static_cast<uint32_t>(std::min<int64_t>(threads, count) - 1);
    add_workers(helpers);
    const internal::RestoreThreadState restore;
    internal::thread_state().task_mutex = &task_mutex_;
    const uint32_t called = std::min(helpers, started_);
    job_ = {&task, called + 1, internal::thread_state(), nullptr};
    for (uint32_t i = 0; i <= called; ++i) {
      shares_.at(i).next = count * i / job_.threads;
      shares_.at(i).end = count * (i + 1) / job_.threads;
    }
    failed_ = false;
    working_ = called;
    for (uint32_t i = 0; i < called; ++i) {
      ++calls_.at(i).count;
      calls_.at(i).count.notify_one();
    }
    take_tasks(0);
    for (uint32_t left = working_; left != 0; left = working_) wait_while_equal(working_, left);
    const std::exception_ptr error = std::move(job_.error);
    busy_ = false;
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  struct Job {
    const std::function<void(int64_t)>* task = nullptr;
    uint32_t threads = 0;
    internal::ThreadState state;
    std::exception_ptr error;
  };
  struct alignas(64) Calls {
    std::atomic<uint32_t> count{0};
  };

  /// The tasks that one thread begins with.
  struct alignas(64) Share {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  void add_workers(uint32_t wanted) {
    try {
      for (; started_ < wanted; ++started_) {
        std::thread([this, index = started_] { serve(index); }).detach();
      }
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist take the same tasks.
    }
  }

  [[noreturn]] void serve(uint32_t index) {
    for (uint32_t served = 0;; ++served) {
      wait_while_equal(calls_.at(index).count, served);
      internal::thread_state() = job_.state;
      take_tasks(index + 1);
      if (--working_ == 0) working_.notify_one();
    }
  }

  /// A thread takes its own share first, and then helps the others. So from one kernel to the next
  /// it tends to get the same rows, which are still in its core's cache.
  void take_tasks(uint32_t thread) {
    for (uint32_t turn = 0; turn < job_.threads; ++turn) {
      Share& share = shares_.at((thread + turn) % job_.threads);
      for (int64_t i = 0; share.next < share.end && (i = share.next++) < share.end && !failed_;) {
        try {
          (*job_.task)(i);
        } catch (...) {
          if (!failed_.exchange(true)) job_.error = std::current_exception();
        }
      }
    }
  }

  std::atomic<bool> busy_{false}, failed_{false};
  std::atomic<uint32_t> working_{0};
  uint32_t started_ = 0;
  Job job_;
  internal::TaskMutex task_mutex_;
  std::array<Calls, most_threads> calls_;
  std::array<Share, most_threads> shares_;
};

}  // namespace

int thread_count() { return chosen_count(); }

void set_thread_count(int count) {
  if (count < 1 || count > most_threads) {
    fail("the thread count must be from 1 to ", most_threads, ", got ", count);
  }
  chosen_count() = count;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
  if (const int threads = thread_count(); count > 1 && threads > 1) {
    static Workers* const workers = [] {
      static auto* const made = new Workers;
      pthread_atfork(nullptr, nullptr, [] { made->abandon(); });
      return made;
    }();
    if (workers->try_run(count, threads, task)) return;
  }
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace encore
