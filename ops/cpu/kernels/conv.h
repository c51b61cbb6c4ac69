#pragma once

#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {

/// Whether each channel has a filter of its own, which leaves a product nothing to do.
inline bool is_depthwise(const ConvArgs& args) {
  return args.groups > 1 && args.weight.shape[1] == 1 && args.weight.shape[0] == args.groups;
}

void depthwise(const ConvArgs& args);
void depthwise_input_grad(const ConvArgs& args);
void depthwise_weight_grad(const ConvArgs& args);

/// The input position that a tap of an output position reads, or -1 in the padding.
inline int64_t read_by(const ConvArgs::Axis& axis, int64_t output, int64_t tap, int64_t inputs) {
  const int64_t input = output * axis.stride + tap * axis.dilation - axis.padding;
  return input >= 0 && input < inputs ? input : -1;
}

/// The output position whose tap reads an input position, or -1 if there is none.
inline int64_t reader_of(const ConvArgs::Axis& axis, int64_t input, int64_t tap, int64_t outputs) {
  const int64_t start = input + axis.padding - tap * axis.dilation;
  if (axis.stride == 1) return start >= 0 && start < outputs ? start : -1;  // a division is slow
  return start >= 0 && start % axis.stride == 0 && start / axis.stride < outputs
             ? start / axis.stride
             : -1;
}

}  // namespace encore::internal::cpu_kernels
