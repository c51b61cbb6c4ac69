#pragma once

#include <functional>
#include <memory>
#include <string>

#include <encore/core/internal/device_sums.h>
#include <encore/cuda/context.h>

// NCCL, loaded on first use. Where the build did not find its header, these throw.

namespace encore::internal::gpu {

void load_nccl();

/// Gives the stream that has a device's work so far.
using WorkStream = std::function<cudaStream_t()>;

/// Sums on a stream of their own, each after the work that came before it.
std::unique_ptr<DeviceSums> join_group(int device, const WorkStream& work, const std::string& group,
                                       int rank, int size);

}  // namespace encore::internal::gpu
