#pragma once

#include <array>
#include <cstdint>

#include <encore/core/tensor.h>

namespace encore {

struct ConvOptions {
  int64_t stride = 1;
  /// Zeros on each side.
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
};

/// Convolution over time, with channels last: `x` is [batch, time, in], and the result is
/// [batch, frames, out]. `weight` is [out, in / groups, taps], as in PyTorch; `bias` is optional.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

/// Each pair is for time, and then for width.
struct Conv2dOptions {
  std::array<int64_t, 2> stride{1, 1}, padding{0, 0}, dilation{1, 1};
  int64_t groups = 1;
};

/// The same over [batch, time, width, in], with a weight of [out, in / groups, taps, width taps].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

/// In PyTorch's order.
struct ConvTransposeOptions {
  int64_t stride = 1;
  /// Frames taken off each side of the result.
  int64_t padding = 0;
  /// Frames added at its end; less than the stride or the dilation.
  int64_t output_padding = 0;
  int64_t groups = 1;
  int64_t dilation = 1;
};

struct ConvTranspose2dOptions {
  std::array<int64_t, 2> stride{1, 1}, padding{0, 0}, output_padding{0, 0};
  int64_t groups = 1;
  std::array<int64_t, 2> dilation{1, 1};
};

/// Transposed convolutions, with channels last. `weight` is [in, out / groups, taps...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

/// The frames that a convolution makes of `length` positions; zero if they are too few.
int64_t conv_output_length(int64_t length, int64_t taps, const ConvOptions& options = {});

}  // namespace encore
