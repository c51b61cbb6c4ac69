#pragma once

#include <encore/core/tensor.h>

namespace encore::internal {

/// Finds the norm of some parameters' gradients in working space that it makes beforehand, so that
/// it cannot run out of memory later. The parameters must be distinct, and share a device.
class NormMeter {
 public:
  explicit NormMeter(Tensors parameters);

  /// Of the gradients that are there. It waits for the device.
  double sum_of_squares() const;

 private:
  Tensors parameters_;
  /// The squares of one chunk of a gradient, and the sum of each chunk.
  Tensor squares_, sums_;
};

/// What brings a finite norm within `limit`.
double clipping_factor(double norm, double limit);

}  // namespace encore::internal
