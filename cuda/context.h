#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <encore/core/error.h>
#include <encore/core/internal/allocator.h>
#include <encore/cuda/staging.h>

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

/// The build has no kernels that a GPU can run.
class UnsupportedGpu : public Error {
 public:
  using Error::Error;
};

/// What the kernels of one device share: its stream and their working space. One call at a time
/// uses it, with the device current. Like its back end, it is never destroyed.
class Context {
 public:
  /// `allocator` gives up its cache when working space cannot be had otherwise.
  Context(int index, Allocator& allocator);

  const cudaDeviceProp& properties() const { return properties_; }
  cudaStream_t stream() const { return stream_; }

  /// Whether the kernels that this GPU runs were compiled for sm_80 or later.
  bool has_tensor_cores() const { return architecture_ >= 80; }

  bool allows_tf32() const { return allows_tf32_; }
  void allow_tf32(bool allowed) { allows_tf32_ = allowed; }

  /// Takes back the working space that was given out in its scope. The stream keeps the work that
  /// uses it apart from what comes later.
  class Loan {
   public:
    explicit Loan(Context& context) : context_(context), before_(context.buffers_in_use_) {}
    ~Loan() { context_.buffers_in_use_ = before_; }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

   private:
    Context& context_;
    size_t before_;
  };
  /// Uninitialised, aligned to 256 bytes, and valid for this loan. Throws `OutOfMemory`.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(next_buffer(count * int64_t{sizeof(T)}));
  }
  /// A copy of host values on the device, valid for this call, which may stage up to `shelves`.
  /// Values that were staged lately, as a batch's lengths are by every layer, are not sent again.
  template <class T>
  const T* stage(std::span<const T> values) {
    return static_cast<const T*>(stage_bytes(std::as_bytes(values)));
  }
  static constexpr int64_t shelves = 8, shelf_bytes = 256 << 10;
  /// For `is_last_to_arrive`. They are zero between kernels.
  unsigned* counters() const { return counters_; }
  static constexpr int64_t counter_count = 48 << 10;
  /// Any thread may ask at any time.
  int64_t scratch_bytes() const { return scratch_bytes_ + staging_->device_bytes(); }

  /// Calls `attempt`, and if that fails, once more after the allocator has given up its cache. A
  /// library takes memory for itself, as does a kernel when it first runs, and neither always says
  /// that it lacked some.
  template <class Attempt>
  auto with_room(const Attempt& attempt) {
    try {
      return attempt();
    } catch (const Error&) {
      allocator_.release_cache();
    }
    return attempt();
  }

  /// `host` may be reused as soon as this returns.
  void upload(void* device, const void* host, int64_t bytes) {
    staging_->upload(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) {
    staging_->download(host, device, bytes);
  }

 private:
  struct Buffer {
    void* data = nullptr;
    int64_t bytes = 0;
  };
  struct Shelf {
    void* data;
    std::vector<std::byte> holds;
  };
  void* next_buffer(int64_t bytes);
  const void* stage_bytes(std::span<const std::byte> bytes);

  int index_;
  Allocator& allocator_;
  cudaDeviceProp properties_{};
  int architecture_ = 0;
  cudaStream_t stream_ = nullptr;
  std::unique_ptr<Staging> staging_;
  /// The one used last is last.
  std::vector<Shelf> shelves_;
  unsigned* counters_ = nullptr;
  bool allows_tf32_ = false;
  /// The nth request of every call gets the nth buffer, so a steady step allocates nothing.
  std::vector<Buffer> buffers_;
  size_t buffers_in_use_ = 0;
  std::atomic<int64_t> scratch_bytes_ = 0;
};

}  // namespace encore::internal::gpu
