#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

// `runtime.cpp` defines the calls of CUDA's runtime that the back end makes, for two devices.
// Work waits in its stream until something has to wait for it. A kernel's fault is reported by the
// next synchronisation, and unlike on a GPU the device is usable again afterwards.

namespace encore::cuda_host {

/// What `cudaGetDeviceProperties` calls the device. Each test device defines it, and says in it
/// that it is not a GPU.
extern const char* const device_name;

/// Runs a grid under the runtime's lock. Returns what went wrong, in text that outlives it, or
/// null.
using GridRunner = std::function<const char*()>;

/// Queues a grid, or sets the thread's last error if a GPU would refuse it.
void launch(const void* function, dim3 blocks, dim3 threads, size_t shared_bytes,
            cudaStream_t stream, GridRunner run);

/// Queues host code that may touch device memory. False unless the stream is the current device's.
bool enqueue_work(cudaStream_t stream, std::function<void()> work);

/// Whether the bytes lie within one live allocation of the current device.
bool is_allocated(const void* pointer, int64_t bytes);
/// The live allocation of any device that holds the address, or nothing. For queued work only.
std::span<const char> allocation_around(const void* pointer);

/// Copies from a device to the host since the process began.
struct Downloads {
  int64_t count = 0, bytes = 0;
};
Downloads downloads();

/// Calls since the process began.
struct Calls {
  /// Of the back end's own kernels.
  int64_t launches = 0;
  /// Products and convolutions, each of which is at least one more launch.
  int64_t library_calls = 0;
  int64_t cudnn_plans = 0;
  /// Those that make the host wait for the device, apart from `cudaFree`.
  int64_t waits = 0;
  /// Of device memory and of pinned memory, and their ends.
  int64_t allocations = 0, frees = 0;
  /// A GPU's runtime may wait in these too.
  int64_t pageable_uploads = 0;
  int64_t pinned_uploads = 0;
  /// Products and convolutions that a GPU would run in TF32. The stand-ins keep all of f32's bits.
  int64_t tf32_products = 0;
};
Calls calls();
/// Since `before`.
Calls calls_since(const Calls& before);
void count(int64_t Calls::*kind);

/// `ENCORE_TEST_CAPABILITY`, such as 75 for sm_75, or else 80.
int capability_in_environment();

/// What a test may plant, or make the devices pretend.
struct Pretence {
  /// `cudaStreamWaitEvent` does nothing.
  bool forgets_stream_waits = false;
  /// Kernels and the libraries' calls are counted, but do not run. So sizes cost only addresses.
  bool skips_work = false;
  /// A kernel, or a library's call, fails unless this much memory is free.
  int64_t loading_bytes = 0;
  /// So many of the engines and algorithms that the libraries offer first fail when they run.
  int failing_choices = 0;
  /// `cudaStreamQuery` answers "not ready" so many more times.
  int64_t polls_until_ready = 0;
  /// Of devices that have not been used yet, and of the kernels that they find, or zero for none.
  int capability = capability_in_environment(), kernel_architecture = capability;
};
inline Pretence pretence;
/// Whether `Pretence::loading_bytes` are free.
bool has_room_to_load();

/// The NVTX ranges that this thread began since the last call, each after a `>` for every one
/// around it, and how many are still open.
struct Ranges {
  std::vector<std::string> begun;
  size_t open = 0;
};
Ranges take_ranges();

/// `cudaMalloc` fails where more than `bytes` beyond what it has given out now would be in use.
/// Without a size, all the memory is there again.
void leave_room(std::optional<int64_t> bytes);

/// How many sums this process has handed to the stand-in for NCCL.
int64_t nccl_sums();

}  // namespace encore::cuda_host
