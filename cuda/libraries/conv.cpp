#include <array>

#include <encore/cuda/libraries/conv.h>
#include <encore/cuda/libraries/conv_cudnn.h>

namespace encore::internal::gpu {
namespace {

/// Whether every window lies in the padding before `x`, along dimension 1 or 2.
bool misses_input(const ConvArgs& args, int dim, const ConvArgs::Axis& axis) {
  const int64_t last_tap = axis.dilation * (args.weight.shape[dim + 1] - 1);
  return (args.y.shape[dim] - 1) * axis.stride + last_tap < axis.padding;
}

}  // namespace

ConvMethod method_of(const ConvArgs& args, ConvResult result) {
  // Each group of `windows` is a launch.
  constexpr int64_t most_groups = 32;
  const Shape& weight = args.weight.shape;
  if (args.groups == args.x.shape[3] && args.groups == weight[0]) return ConvMethod::depthwise;
  // Windows that are no larger than the result cost little to write out.
  const bool is_thin = weight.product(1, 4) <= weight[0] / args.groups;
  if (is_pointwise(args) || (is_thin && result != ConvResult::x)) return ConvMethod::unfolded;
  const bool is_sequence = args.x.shape[2] == 1 && weight[3] == 1 && args.width.padding == 0;
  const bool has_dense_windows = is_sequence && args.time.dilation == 1;
  return result == ConvResult::y && has_dense_windows && args.groups <= most_groups
             ? ConvMethod::windows
             : ConvMethod::cudnn;
}

Conv::Conv(Matmul& matmul) : matmul_(matmul) {}
Conv::~Conv() = default;

void Conv::operator()(Context& context, const ConvArgs& args, ConvResult result) {
  if (misses_input(args, 1, args.time) || misses_input(args, 2, args.width)) {
    const std::array written{&args.y, &args.x, &args.weight};
    return copy(context, {}, *written.at(static_cast<size_t>(result)));
  }
  const ConvMethod method = method_of(args, result);
  if (method == ConvMethod::depthwise) return depthwise_conv(context, args, result);
  if (method == ConvMethod::windows) return conv_by_windows(context, matmul_, args);
  if (method == ConvMethod::cudnn) {
    const Context::Loan loan(context);
    if (!cudnn_) cudnn_ = std::make_unique<CudnnConv>(context);
    if (cudnn_->run(context, args, result)) return;
  }
  conv_by_unfolding(context, matmul_, args, result, max_conv_workspace);
}

}  // namespace encore::internal::gpu
