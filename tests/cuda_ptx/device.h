#pragma once

#include <string>
#include <vector>

#include <encore/tests/cuda_ptx/kernel.h>

// The PTX test device. It takes the registrations and launches of nvcc's objects in place of CUDA's
// runtime, and interprets their PTX. docs/maintainers/ptx-device.md gives the limits of that.

namespace encore::cuda_ptx {

struct RegisteredKernel {
  /// As in C++, without namespaces and parameters.
  std::string name;
  /// Null until its first launch.
  const Kernel* kernel;
};

/// Every `__global__` function of the program. Its counts leave out work that is still queued.
std::vector<RegisteredKernel> registered_kernels();

}  // namespace encore::cuda_ptx
