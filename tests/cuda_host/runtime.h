#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <optional>

// `runtime.cpp` defines the calls of CUDA's runtime that the back end makes, for two devices.
// Work waits in its stream until something has to wait for it. A kernel's fault is reported by the
// next synchronisation, and unlike on a GPU the device is usable again afterwards.

namespace encore::cuda_host {

/// Queues a grid, or sets the thread's last error if a GPU would refuse it.
void launch(dim3 blocks, dim3 threads, cudaStream_t stream, std::function<void()> kernel);

/// Queues host code that may touch device memory. False unless the stream is the current device's.
bool enqueue_work(cudaStream_t stream, std::function<void()> work);

/// Whether the bytes lie within one live allocation of the current device.
bool is_allocated(const void* pointer, int64_t bytes);

/// Copies from a device to the host since the process began.
struct Downloads {
  int64_t count = 0, bytes = 0;
};
Downloads downloads();

/// `cudaMalloc` fails where more than `bytes` beyond what it has given out now would be in use.
/// Without a size, all the memory is there again.
void leave_room(std::optional<int64_t> bytes);

/// How many sums this process has handed to the stand-in for NCCL.
int64_t nccl_sums();

}  // namespace encore::cuda_host
