#pragma once

#include <cstddef>

#include <boost/context/detail/fcontext.hpp>

namespace encore::cuda_host {

/// A stack that execution can leave and come back to. It tells the sanitizers of each switch.
///
/// This uses the layer under `boost::context::fiber`, which lets fibers switch straight to each
/// other and be abandoned without unwinding.
class Fiber {
 public:
  /// Stands for the stack of whichever thread switches away from it.
  Fiber() = default;
  /// Runs `entry`, which must never return, at the first switch to it. It starts unwatched.
  explicit Fiber(void (*entry)());
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  /// Call it on the running fiber. Returns when another switches back.
  void switch_to(Fiber& next);

 private:
  struct Switch {
    Fiber *from, *to;
  };
  static void start(boost::context::detail::transfer_t transfer);
  static Fiber& arrive(boost::context::detail::transfer_t transfer);

  void (*entry_)() = nullptr;
  char* mapping_ = nullptr;
  boost::context::detail::fcontext_t context_ = nullptr;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
  /// In every build, since the scheduler is compiled without AddressSanitizer.
  [[maybe_unused]] void *sanitizer_state_ = nullptr, *sanitizer_fiber_ = nullptr;
};

}  // namespace encore::cuda_host
