#pragma once

#include <memory>
#include <string>

#include <encore/core/internal/backend.h>

namespace encore::internal {

/// Sums dense f32 views in place over the replicas of a job, which all make the same calls.
class DeviceSums {
 public:
  virtual ~DeviceSums() = default;

  /// Follows the device's work so far, and may run beside what comes later. Nothing may touch
  /// `values` until `finish` returns.
  virtual void start(const View& values) = 0;
  virtual void finish() = 0;
};

// The CUDA back end's, through NCCL.

/// Tells a GPU from every other, on any machine. An error if NCCL cannot be loaded.
std::string nccl_device_id(Backend& backend);
/// One replica makes this, and hands it to the others.
std::string new_nccl_group();
/// Waits for all `size` replicas, each of which needs a GPU of its own.
std::unique_ptr<DeviceSums> join_nccl_group(Backend& backend, const std::string& group, int rank,
                                            int size);

}  // namespace encore::internal
