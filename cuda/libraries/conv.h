#pragma once

#include <memory>

#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/context.h>

namespace encore::internal::gpu {

/// Which view of `ConvArgs` a call writes from the other two.
enum class ConvResult { y, x, weight };

/// One device's convolutions, by cuDNN.
class Conv {
 public:
  Conv();
  ~Conv();

  void operator()(Context& context, const ConvArgs& args, ConvResult result);

 private:
  class Planner;
  std::unique_ptr<Planner> planner_;  // made by the first convolution
};

}  // namespace encore::internal::gpu
