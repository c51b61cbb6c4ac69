#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

namespace encore::internal::gpu {

/// Uploads through a ring of pinned memory, so that the host waits only when it is a whole ring
/// ahead of the device. Any thread may call, with the device current.
///
/// A large copy runs on a stream of its own, beside the kernels. Its destination may be a cached
/// block that queued kernels still use, so it lands in a second ring on the device, and the
/// kernels' stream moves it on from there.
class Staging {
 public:
  static constexpr int64_t segment_bytes = 4 << 20, segments = 16;
  static constexpr int64_t ring_bytes = segments * segment_bytes;
  /// Below this, the calls for a second stream take longer than the copy.
  static constexpr int64_t least_side_copy = 256 << 10;

  explicit Staging(cudaStream_t work);

  /// In order with the kernels. `host` may be reused as soon as this returns.
  void upload(void* device, const void* host, int64_t bytes);
  /// Waits for the kernels so far, but does not hold up later ones, which offloading goes on
  /// queuing.
  void download(void* host, const void* device, int64_t bytes);
  int64_t device_bytes() const;

 private:
  /// Where in the rings there is room.
  int64_t reserve(int64_t bytes);

  mutable std::mutex mutex_;
  cudaStream_t work_, copies_ = nullptr;
  std::byte* pinned_ = nullptr;
  /// Null until a large copy finds room for it.
  std::byte* landing_ = nullptr;
  cudaEvent_t landed_ = nullptr;
  /// When the kernels' stream is done with each segment of both rings.
  std::array<cudaEvent_t, segments> emptied_{};
  int64_t segment_ = 0, used_ = 0;

  std::mutex download_mutex_;
  cudaStream_t downloads_ = nullptr;
  cudaEvent_t made_ = nullptr;
};

}  // namespace encore::internal::gpu
