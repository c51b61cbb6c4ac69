#pragma once

#include <memory>

#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/context.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/matmul.h>

namespace encore::internal::gpu {

enum class ConvMethod {
  depthwise,  // the back end's own kernels
  windows,    // products that read each window of a sequence where it lies
  unfolded,   // products over windows that are written out
  cudnn,
};

/// It depends on the layer alone, never on the batch's sizes.
ConvMethod method_of(const ConvArgs& args, ConvResult result);

class CudnnConv;

/// One device's convolutions.
class Conv {
 public:
  explicit Conv(Matmul& matmul);
  ~Conv();

  void operator()(Context& context, const ConvArgs& args, ConvResult result);

 private:
  Matmul& matmul_;
  std::unique_ptr<CudnnConv> cudnn_;  // made by the first convolution that needs it
};

/// Writes `y`, for a convolution over time alone and without dilation.
void conv_by_windows(Context& context, Matmul& matmul, const ConvArgs& args);

/// Whether it is a plain product of `x` and the weight.
bool is_pointwise(const ConvArgs& args);
/// For any convolution. It takes as many positions at a time as have their windows in
/// `workspace_bytes`.
void conv_by_unfolding(Context& context, Matmul& matmul, const ConvArgs& args, ConvResult result,
                       int64_t workspace_bytes);

/// A weight as [out_channels, in_channels / groups, all taps], as files have it.
inline View with_taps_merged(const View& weight) {
  const Shape& shape = weight.shape;
  return dense_view(weight.data, weight.dtype, {shape[0], shape[1], shape[2] * shape[3]});
}

/// Working space for such a weight with its channels last, as they are in a window of the input.
inline View channels_last_like(Context& context, const View& weight, DType dtype) {
  const Shape& shape = weight.shape;
  return {context.scratch<char>(shape.numel() * size_of(dtype)), dtype, shape,
          Shape{shape[1] * shape[2], 1, shape[1]}};
}

}  // namespace encore::internal::gpu
