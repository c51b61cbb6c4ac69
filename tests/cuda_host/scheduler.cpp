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
#include <encore/tests/cuda_host/races.h>
#include <encore/tests/cuda_host/scheduler.h>
#include <encore/tests/cuda_host/traffic.h>

namespace encore::cuda_host {
namespace {

constexpr size_t max_static_shared_bytes = size_t{48} << 10;
constexpr unsigned char poison = 0xFF;

struct Thread {
  uint3 index;
  /// Null until it starts.
  Fiber* fiber;
  std::vector<Copy> copies;
};

struct Warp {
  Lanes operands;
  void (*work)(const Lanes&);
  int arrived, turn;
  std::array<char, 2> barriers;
};

struct SharedVariable {
  const void* declaration;
  std::vector<unsigned char> bytes;
};

/// A thread that ends hands its fiber to the next that has not started. So a kernel that never
/// waits runs on one fiber, with no switch between its threads.
class Scheduler {
 public:
  const char* run(dim3 blocks, dim3 threads, size_t shared_bytes,
                  const std::function<void()>& kernel) {
    gridDim = blocks;
    blockDim = threads;
    kernel_ = &kernel;
    failure_ = nullptr;
    blocks_started_ = 0;
    shared_.clear();
    dynamic_ = std::vector<unsigned char>(shared_bytes);
    threads_.clear();
    for (unsigned i = 0; i < threads.x * threads.y * threads.z; ++i) {
      threads_.push_back(
          {{i % threads.x, i / threads.x % threads.y, i / threads.x / threads.y}, {}, {}});
    }
    warps_.assign((threads_.size() + warp_lanes - 1) / warp_lanes, {});
    if (!choose_order()) return "ENCORE_THREAD_ORDER must be shuffled, reversed or forward";
    start_block();
    running_ = &host_;
    races::release(&block_ends_[0]);
    resume_next(false);
    for (char& end : block_ends_) races::acquire(&end);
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
    char* const place = &barriers_.at(barriers_passed_ % 2);
    races::release(place);
    if (++at_barrier_ == threads_.size()) release_block();
    resume_next(false);
    races::acquire(place);
  }

  void meet_warp(void* operands, void (*work)(const Lanes&)) {
    const int lane = current_ % warp_lanes, first = current_ - lane;
    Warp& warp = warps_[first / warp_lanes];
    if (warp.arrived > 0 && work != warp.work)
      fail("the lanes of a warp are at different instructions");
    warp.work = work;
    warp.operands[lane] = operands;
    if (++warp.arrived < warp_lanes) return resume_next(false);
    warp.arrived = 0;
    warp.turn ^= 1;
    if (work != nullptr) work(warp.operands);
    if (counts_traffic) settle_accesses(first / warp_lanes);
    // The last to arrive goes straight on, which saves a switch.
    for (const int other : lane_order_) {
      if (other != lane) ready_.push_back(first + other);
    }
  }

  void warp_barrier() {
    Warp& warp = warps_[current_ / warp_lanes];
    // Lanes can be at most one meeting apart.
    char* const place = &warp.barriers.at(warp.turn);
    races::release(place);
    meet_warp(nullptr, nullptr);
    races::acquire(place);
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

  char* dynamic_shared() { return reinterpret_cast<char*>(dynamic_.data()); }

  bool is_shared(const void* pointer, int bytes) const {
    const auto holds = [&](const std::vector<unsigned char>& memory) {
      const auto* first = static_cast<const unsigned char*>(pointer);
      return first >= memory.data() && first + bytes <= memory.data() + memory.size();
    };
    return holds(dynamic_) || std::ranges::any_of(shared_, holds, &SharedVariable::bytes);
  }

  std::vector<Copy>& copies() { return threads_[current_].copies; }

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
    lane_order_.resize(warp_lanes);
    warp_order_.resize(warps_.size());
    for (std::vector<int>* indices : {&lane_order_, &warp_order_}) {
      std::iota(indices->begin(), indices->end(), 0);
      if (forward_) std::reverse(indices->begin(), indices->end());
    }
    random_.seed(1);  // so that a failure repeats, whatever ran before
    if (shuffled_) std::shuffle(lane_order_.begin(), lane_order_.end(), random_);
    return shuffled_ || forward_ || order == "reversed";
  }

  void settle_all_accesses() const {
    for (int warp = 0; counts_traffic && warp < std::ssize(warps_); ++warp) settle_accesses(warp);
  }

  void release_block() {
    at_barrier_ = 0;
    ++barriers_passed_;
    settle_all_accesses();
    if (shuffled_) std::shuffle(warp_order_.begin(), warp_order_.end(), random_);
    ready_.clear();
    for (const int warp : warp_order_) {
      for (const int lane : lane_order_) {
        const int thread = warp * warp_lanes + lane;
        if (thread < std::ssize(threads_)) ready_.push_back(thread);
      }
    }
  }

  /// False when the grid is done.
  bool start_block() {
    const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
    settle_all_accesses();
    if (blocks_started_ == blocks) return false;
    const uint64_t block = forward_ ? blocks_started_ : blocks - 1 - blocks_started_;
    ++blocks_started_;
    blockIdx = {static_cast<unsigned>(block % gridDim.x),
                static_cast<unsigned>(block / gridDim.x % gridDim.y),
                static_cast<unsigned>(block / gridDim.x / gridDim.y)};
    for (SharedVariable& variable : shared_) {
      std::fill(variable.bytes.begin(), variable.bytes.end(), poison);
    }
    std::fill(dynamic_.begin(), dynamic_.end(), poison);
    ended_ = 0;
    release_block();
    return true;
  }

  /// Every fiber's loop.
  static void serve() {
    Scheduler& self = instance();
    while (true) {
      const std::function<void()>& kernel = *self.kernel_;
      const uint64_t block = self.blocks_started_;
      races::acquire(&self.block_ends_.at((block - 1) % 2));
      races::look_again();
      kernel();
      races::look_away();
      races::release(&self.block_ends_.at(block % 2));
      if (!self.copies().empty()) self.fail("a thread ends before its copies to shared memory");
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
        if (!races::are_watched) idle_.push_back(running_);
        return switch_to(host_);
      }
    }
    current_ = ready_.back();
    ready_.pop_back();
    Thread& next = threads_[current_];
    threadIdx = next.index;
    if (races::are_watched) {
      // Two threads on one fiber could not race.
      while (std::ssize(fibers_) <= current_) fibers_.emplace_back(serve);
      next.fiber = &fibers_[current_];
    } else if (next.fiber == nullptr) {
      next.fiber = fiber_is_free ? running_ : idle_fiber();
    } else if (fiber_is_free) {
      idle_.push_back(running_);
    }
    switch_to(*next.fiber);
  }

  Fiber* idle_fiber() {
    if (idle_.empty()) return &fibers_.emplace_back(serve);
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
  std::vector<unsigned char> dynamic_;
  /// Only their addresses matter. They take turns, since a thread may reach the next before the
  /// others have left this one.
  std::array<char, 2> barriers_{}, block_ends_{};
  uint64_t barriers_passed_ = 0;
  std::vector<int> ready_;
  int current_ = 0;
  size_t ended_ = 0, at_barrier_ = 0;
  int barrier_line_ = 0;
};

}  // namespace

const char* run_grid(dim3 blocks, dim3 threads, size_t shared_bytes,
                     const std::function<void()>& kernel) {
  const races::Unwatched unwatched;
  return Scheduler::instance().run(blocks, threads, shared_bytes, kernel);
}

void fault(const char* reason) {
  races::look_away();
  Scheduler::instance().fail(reason);
}

void block_barrier(int line) {
  const races::Unwatched unwatched;
  Scheduler::instance().block_barrier(line);
}

void warp_barrier() {
  const races::Unwatched unwatched;
  Scheduler::instance().warp_barrier();
}

void meet_warp(void* operands, void (*work)(const Lanes&)) {
  const races::Unwatched unwatched;
  Scheduler::instance().meet_warp(operands, work);
}

void* shared_memory(const void* declaration, size_t bytes) {
  const races::Unwatched unwatched;
  return Scheduler::instance().shared_memory(declaration, bytes);
}

char* dynamic_shared() {
  const races::Unwatched unwatched;
  return Scheduler::instance().dynamic_shared();
}

bool is_shared(const void* pointer, int bytes) {
  const races::Unwatched unwatched;
  return Scheduler::instance().is_shared(pointer, bytes);
}

void defer_copy(const Copy& copy) {
  const races::Unwatched unwatched;
  Scheduler::instance().copies().push_back(copy);
}

bool take_copy(Copy& copy) {
  const races::Unwatched unwatched;
  std::vector<Copy>& copies = Scheduler::instance().copies();
  if (copies.empty()) return false;
  copy = copies.back();
  copies.pop_back();
  return true;
}

}  // namespace encore::cuda_host
