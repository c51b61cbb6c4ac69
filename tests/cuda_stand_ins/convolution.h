#pragma once

#include <encore/tests/cuda_stand_ins/elements.h>

namespace encore::cuda_host {

/// What the stand-in for cuDNN computes. Each operand is [count, rows, columns, channels].
struct Convolution {
  enum Operand { x, weight, y };
  struct Axis {
    int64_t stride, dilation, padding_before, padding_after;
  };

  Operand result;
  std::array<Elements, 3> operands;
  /// Along rows, then columns.
  std::array<Axis, 2> axes;

  /// Why cuDNN would refuse it, or null.
  const char* flaw() const;
  void run(const std::array<void*, 3>& data) const;
};

}  // namespace encore::cuda_host
