#pragma once

#include <array>
#include <cstdint>

#include <encore/core/tensor.h>

namespace encore {

// Pooling with channels last: over time in [batch, time, channels], or over time and width in
// [batch, time, width, channels].

struct PoolOptions {
  /// Zero stands for the window's size.
  int64_t stride = 0;
  /// On each side; at most half of the window.
  int64_t padding = 0;
  int64_t dilation = 1;
  /// Adds a last window that runs over the end, if it starts before the end.
  bool ceil_mode = false;
  /// Whether an average's divisor counts the padding.
  bool count_include_pad = true;
};

/// Each pair is for time, and then for width.
struct Pool2dOptions {
  std::array<int64_t, 2> stride{0, 0}, padding{0, 0}, dilation{1, 1};
  bool ceil_mode = false;
  bool count_include_pad = true;
};

Tensor avg_pool1d(const Tensor& x, int64_t size, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const std::array<int64_t, 2>& size,
                  const Pool2dOptions& options = {});
/// The first of equal maxima gets the gradient.
Tensor max_pool1d(const Tensor& x, int64_t size, const PoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const std::array<int64_t, 2>& size,
                  const Pool2dOptions& options = {});

}  // namespace encore
