#pragma once

#include <memory>
#include <string>

#include <encore/core/internal/device_sums.h>
#include <encore/cuda/context.h>

// NCCL, loaded on first use. Where the build did not find its header, these throw.

namespace encore::internal::gpu {

void load_nccl();

/// Sums on a stream of their own, each after what is queued on the `context`'s stream.
std::unique_ptr<DeviceSums> join_group(int device, const Context& context, const std::string& group,
                                       int rank, int size);

}  // namespace encore::internal::gpu
