#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <encore/core/internal/allocator.h>

namespace encore::internal::gpu {

/// Throws an `Error` that names `what` unless `status` is success.
void check(cudaError_t status, std::string_view what);

/// Makes a device the thread's current one for a scope. Destructors use it, so a device that cannot
/// be chosen fails the next call, not this one.
///
/// A thread that had no device keeps this one. Going back to the default would start device 0,
/// and take memory there, in every process of a job that has a GPU each.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int index_;
  int previous_;
};

/// On the current device. Null when there is no memory left.
void* allocate_or_null(int64_t bytes);

/// What the kernels of one device share: its stream and their working space. One call at a time
/// uses it, with the device current.
class Context {
 public:
  /// `allocator` gives up its cache when working space cannot be had otherwise.
  Context(int index, Allocator& allocator);

  const cudaDeviceProp& properties() const { return properties_; }
  cudaStream_t stream() const { return stream_; }

  /// Takes back the working space of the call before. The stream keeps the two calls apart.
  void begin_call() { buffers_in_use_ = 0; }
  /// Uninitialised, aligned to 256 bytes, and valid for this call. Throws `OutOfMemory`.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(next_buffer(count * int64_t{sizeof(T)}));
  }
  /// A copy of host values in working space.
  const int64_t* stage(std::span<const int64_t> values);
  /// Any thread may ask at any time.
  int64_t scratch_bytes() const { return scratch_bytes_; }

  /// `host` may be reused as soon as this returns.
  void upload(void* device, const void* host, int64_t bytes) const;

 private:
  struct Buffer {
    void* data = nullptr;
    int64_t bytes = 0;
  };
  void* next_buffer(int64_t bytes);

  int index_;
  Allocator& allocator_;
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  /// The nth request of every call gets the nth buffer, so a steady step allocates nothing.
  std::vector<Buffer> buffers_;
  size_t buffers_in_use_ = 0;
  std::atomic<int64_t> scratch_bytes_ = 0;
};

}  // namespace encore::internal::gpu
