#pragma once

#include <memory>

#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/context.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/matmul.h>

namespace encore::internal::gpu {

/// One device's convolutions: by cuDNN, but for depthwise ones, and for halves for which it has no
/// engine on tensor cores.
class Conv {
 public:
  explicit Conv(Matmul& matmul);
  ~Conv();

  void operator()(Context& context, const ConvArgs& args, ConvResult result);

 private:
  class Planner;
  Matmul& matmul_;
  std::unique_ptr<Planner> planner_;  // made by the first convolution
};

/// For halves. It takes as many positions at a time as have their windows in `workspace_bytes`.
void conv_by_products(Context& context, Matmul& matmul, const ConvArgs& args, ConvResult result,
                      int64_t workspace_bytes);

}  // namespace encore::internal::gpu
