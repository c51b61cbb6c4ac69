#pragma once

#include <any>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include <encore/nn/train/trainer.h>

namespace encore::internal {

struct LoadedRow {
  int64_t index;
  /// Empty if there was no memory to load it.
  std::any value;
};

/// One replica's part of a batch.
struct Share {
  /// The rows of all replicas, longest first.
  std::vector<int64_t> batch;
  /// Dealt from those in turn, so that the replicas have like amounts of work.
  std::vector<LoadedRow> rows;
};

/// Loads one replica's shares ahead of need, on a thread.
class Loader {
 public:
  struct Plan {
    int64_t first_step, last_step;
    std::function<std::vector<int64_t>(int64_t step)> batch;
    uint64_t seed;
  };

  /// No two loaders that share `turn` call their datasets at once.
  Loader(const AnyTask& task, const nn::Communicator& replicas, Plan plan, std::mutex& turn);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  /// The next step's. Throws what loading it threw.
  Share next();
  /// On the calling thread. Empty if there is no memory for it.
  std::any load(int64_t step, int64_t index) const;

 private:
  struct Result {
    Share share;
    std::exception_ptr failure;
  };

  Share load_share(int64_t step);
  void run();

  const AnyTask& task_;
  int rank_, size_;
  Plan plan_;
  std::mutex& turn_;
  int64_t next_step_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Result> ready_;
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

}  // namespace encore::internal
