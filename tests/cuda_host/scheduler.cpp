#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/tests/cuda_host/fiber.h>
#include <encore/tests/cuda_host/scheduler.h>

namespace encore::cuda_host {
namespace {

constexpr int warp_size = 32;
constexpr size_t max_static_shared_bytes = size_t{48} << 10;
constexpr unsigned char poison = 0xFF;

struct Thread {
  uint3 index;
  /// Null until it starts.
  Fiber* fiber;
};

struct Warp {
  /// Shuffles take turns, since a lane may reach the next before the others have read this one.
  std::array<std::array<uint32_t, warp_size>, 2> values;
  int turn, arrived;
};

struct SharedVariable {
  const void* declaration;
  std::vector<unsigned char> bytes;
};

/// A thread that ends hands its fiber to the next that has not started. So a kernel that never
/// waits runs on one fiber, with no switch between its threads.
class Scheduler {
 public:
  const char* run(dim3 blocks, dim3 threads, const std::function<void()>& kernel) {
    gridDim = blocks;
    blockDim = threads;
    kernel_ = &kernel;
    failure_ = nullptr;
    blocks_started_ = 0;
    shared_.clear();
    threads_.clear();
    for (unsigned i = 0; i < threads.x * threads.y * threads.z; ++i) {
      threads_.push_back(
          {{i % threads.x, i / threads.x % threads.y, i / threads.x / threads.y}, {}});
    }
    warps_.assign((threads_.size() + warp_size - 1) / warp_size, {});
    if (!choose_order()) return "ENCORE_THREAD_ORDER must be shuffled, reversed or forward";
    start_block();
    running_ = &host_;
    resume_next(false);
    if (failure_ != nullptr) {
      idle_.clear();
      fibers_.clear();  // some stand in the middle of the kernel
    }
    return failure_;
  }

  [[noreturn]] void fail(const char* reason) {
    failure_ = reason;
    switch_to(host_);
    std::abort();  // nothing comes back to a failed grid
  }

  void block_barrier(int line) {
    if (at_barrier_ > 0 && line != barrier_line_) fail("threads wait at different barriers");
    barrier_line_ = line;
    if (++at_barrier_ == threads_.size()) release_block();
    resume_next(false);
  }

  uint32_t shuffle_xor(unsigned mask, uint32_t value, int distance) {
    if (mask != 0xFFFFFFFFU) fail("the host-built device shuffles only whole warps");
    const int lane = current_ % warp_size, first = current_ - lane;
    Warp& warp = warps_[first / warp_size];
    auto& values = warp.values[warp.turn];
    values[lane] = value;
    if (++warp.arrived == warp_size) {
      warp.arrived = 0;
      warp.turn ^= 1;
      // The last to arrive goes straight on, which saves a switch.
      for (const int other : lane_order_) {
        if (other != lane) ready_.push_back(first + other);
      }
    } else {
      resume_next(false);
    }
    return values[(lane ^ distance) % warp_size];
  }

  void* shared_memory(const void* declaration, size_t bytes) {
    size_t total = bytes;
    for (SharedVariable& variable : shared_) {
      if (variable.declaration == declaration) return variable.bytes.data();
      total += variable.bytes.size();
    }
    if (total > max_static_shared_bytes) fail("a block has more than 48 KB of shared memory");
    shared_.push_back({declaration, std::vector<unsigned char>(bytes, poison)});
    return shared_.back().bytes.data();
  }

  static Scheduler& instance() {
    static auto* const scheduler = new Scheduler;
    return *scheduler;
  }

 private:
  /// The orders are of a stack: the last runs first.
  bool choose_order() {
    const char* chosen = std::getenv("ENCORE_THREAD_ORDER");
    const std::string_view order = chosen != nullptr ? chosen : "shuffled";
    shuffled_ = order == "shuffled";
    forward_ = order == "forward";
    lane_order_.resize(warp_size);
    warp_order_.resize(warps_.size());
    for (std::vector<int>* indices : {&lane_order_, &warp_order_}) {
      std::iota(indices->begin(), indices->end(), 0);
      if (forward_) std::reverse(indices->begin(), indices->end());
    }
    random_.seed(1);  // so that a failure repeats, whatever ran before
    if (shuffled_) std::shuffle(lane_order_.begin(), lane_order_.end(), random_);
    return shuffled_ || forward_ || order == "reversed";
  }

  void release_block() {
    at_barrier_ = 0;
    if (shuffled_) std::shuffle(warp_order_.begin(), warp_order_.end(), random_);
    ready_.clear();
    for (const int warp : warp_order_) {
      for (const int lane : lane_order_) {
        const int thread = warp * warp_size + lane;
        if (thread < std::ssize(threads_)) ready_.push_back(thread);
      }
    }
  }

  /// False when the grid is done.
  bool start_block() {
    const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
    if (blocks_started_ == blocks) return false;
    const uint64_t block = forward_ ? blocks_started_ : blocks - 1 - blocks_started_;
    ++blocks_started_;
    blockIdx = {static_cast<unsigned>(block % gridDim.x),
                static_cast<unsigned>(block / gridDim.x % gridDim.y),
                static_cast<unsigned>(block / gridDim.x / gridDim.y)};
    for (SharedVariable& variable : shared_) {
      std::fill(variable.bytes.begin(), variable.bytes.end(), poison);
    }
    ended_ = 0;
    release_block();
    return true;
  }

  /// Every fiber's loop.
  static void work() {
    Scheduler& self = instance();
    while (true) {
      (*self.kernel_)();
      self.threads_[self.current_].fiber = nullptr;
      ++self.ended_;
      self.resume_next(true);
    }
  }

  /// Returns when the running fiber has a thread to run: its own again, or a new one if it is free.
  void resume_next(bool fiber_is_free) {
    if (ready_.empty()) {
      if (ended_ < threads_.size()) fail("some threads never reach a barrier or a shuffle");
      if (!start_block()) {
        idle_.push_back(running_);
        return switch_to(host_);
      }
    }
    current_ = ready_.back();
    ready_.pop_back();
    Thread& next = threads_[current_];
    threadIdx = next.index;
    if (next.fiber == nullptr) {
      next.fiber = fiber_is_free ? running_ : idle_fiber();
    } else if (fiber_is_free) {
      idle_.push_back(running_);
    }
    switch_to(*next.fiber);
  }

  Fiber* idle_fiber() {
    if (idle_.empty()) return &fibers_.emplace_back(work);
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  void switch_to(Fiber& next) {
    if (&next != running_) std::exchange(running_, &next)->switch_to(next);
  }

  Fiber host_;
  Fiber* running_ = nullptr;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;

  const std::function<void()>* kernel_ = nullptr;
  const char* failure_ = nullptr;
  uint64_t blocks_started_ = 0;
  bool shuffled_ = false, forward_ = false;
  std::minstd_rand random_;
  std::vector<int> lane_order_, warp_order_;

  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<SharedVariable> shared_;
  std::vector<int> ready_;
  int current_ = 0;
  size_t ended_ = 0, at_barrier_ = 0;
  int barrier_line_ = 0;
};

}  // namespace

const char* run_grid(dim3 blocks, dim3 threads, const std::function<void()>& kernel) {
  return Scheduler::instance().run(blocks, threads, kernel);
}

void fault(const char* reason) { Scheduler::instance().fail(reason); }
void block_barrier(int line) { Scheduler::instance().block_barrier(line); }

uint32_t shuffle_xor(unsigned mask, uint32_t value, int distance) {
  return Scheduler::instance().shuffle_xor(mask, value, distance);
}

void* shared_memory(const void* declaration, size_t bytes) {
  return Scheduler::instance().shared_memory(declaration, bytes);
}

}  // namespace encore::cuda_host
