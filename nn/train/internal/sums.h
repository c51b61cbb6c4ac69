#pragma once

#include <memory>

#include <encore/core/internal/device_sums.h>
#include <encore/nn/train/communicator.h>

namespace encore::internal {

/// How the replicas will sum tensors, each on its own `device`: with NCCL where each has a GPU to
/// itself, and else with the communicator. For GPUs, that gives a warning. All call it at once.
std::unique_ptr<DeviceSums> connect_sums(nn::Communicator& replicas, Device device);

}  // namespace encore::internal
