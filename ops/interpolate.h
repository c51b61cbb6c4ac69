#pragma once

#include <cstdint>
#include <vector>

#include <encore/core/tensor.h>

namespace encore {

enum class Interpolation {
  nearest,        // PyTorch's `nearest`, which rounds down
  nearest_exact,  // the nearest centre
  linear,         // also bilinear and trilinear
  cubic,          // also bicubic
};

/// Give `size` or `scale_factor`: one value for each resized dimension, or one for all.
struct InterpolateOptions {
  std::vector<int64_t> size{};
  std::vector<double> scale_factor{};
  Interpolation mode = Interpolation::nearest;
  /// For `linear` and `cubic`: the first and last positions keep their values.
  bool align_corners = false;
};

/// Resizes the dimensions between the batch and the channels, as in [batch, time, channels].
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

}  // namespace encore
