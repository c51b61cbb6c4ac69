#pragma once

#include <cstdint>
#include <map>
#include <thread>
#include <vector>

#include <encore/autograd/observer.h>
#include <encore/core/device.h>

namespace encore {

/// For a scope, gives each op of this thread a range in the device's profiler, such as
/// `replay encoder.layers.3.up: linear`. On CUDA these are NVTX ranges. The CPU has none.
class ProfilerRanges final : Observer {
 public:
  [[nodiscard]] explicit ProfilerRanges(Device device = default_device())
      : device_(device), observing_(*this) {}
  ~ProfilerRanges() override;
  ProfilerRanges(const ProfilerRanges&) = delete;
  ProfilerRanges& operator=(const ProfilerRanges&) = delete;

 private:
  void on_begin(const OpInfo& op) override;
  void on_end(const OpInfo& op, int64_t flops) override;
  void end_down_to(Phase phase);
  std::vector<Phase>& open() { return open_[std::this_thread::get_id()]; }

  Device device_;
  /// A range belongs to a thread, and the tasks of a `parallel_for` have several.
  std::map<std::thread::id, std::vector<Phase>> open_;
  Observing observing_;
};

}  // namespace encore
