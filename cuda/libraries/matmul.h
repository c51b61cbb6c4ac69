#pragma once

#include <memory>

#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/context.h>

namespace encore::internal::gpu {

/// One device's matrix products, by cuBLASLt. Sums are in float. The result may have any strides
/// that keep its rows dense and apart.
class Matmul {
 public:
  Matmul();
  ~Matmul();

  void operator()(Context& context, const MatmulArgs& args);

 private:
  class Planner;
  std::unique_ptr<Planner> planner_;  // made by the first product
};

}  // namespace encore::internal::gpu
