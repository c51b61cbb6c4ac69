#pragma once

#include <cstdint>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::internal {

/// Finds the norm of some parameters' gradients in working space that it makes beforehand, so that
/// it cannot run out of memory later. The parameters must be distinct, and share a device.
class NormMeter {
 public:
  explicit NormMeter(Tensors parameters);

  /// Copies a tensor of one element, such as a loss, for `read` to fetch in its one wait. False if
  /// it is on another device or is wider than the sums, or if there is no room for more.
  bool hold(const Tensor& value);
  void forget_held() { held_ = 0; }

  struct Reading {
    /// Of the gradients that are there.
    double sum_of_squares = 0;
    std::vector<double> held;
  };
  /// Waits for the device.
  Reading read() const;

 private:
  /// Writes the sums of the gradients' chunks just before the held values, and returns their count.
  int64_t add_up_chunks() const;

  Tensors parameters_;
  /// The parts of the sum, and then the held values.
  Tensor values_;
  int64_t parts_ = 0, held_ = 0;
};

/// What brings a finite norm within `limit`.
double clipping_factor(double norm, double limit);

}  // namespace encore::internal
