#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include <encore/cuda/libraries/conv.h>
#include <encore/cuda/libraries/cudnn.h>

namespace encore::internal::gpu {

/// Time or width.
struct ConvAxis {
  int64_t size = 1, out_size = 1, taps = 1;
  int64_t stride = 1, padding = 0, dilation = 1;

  /// Where the last window ends in `x`. Not positive if it ends in the padding before.
  int64_t reach() const { return (out_size - 1) * stride + dilation * (taps - 1) + 1 - padding; }
  // cuDNN always makes every possible output. So for a `y` that stops short, it is told of less
  // padding after `x`, and if that is not enough, of a smaller `x`.
  int64_t padding_after() const {
    return size + padding - reach() < stride ? padding : std::max<int64_t>(0, reach() - size);
  }
  int64_t used_size() const { return size - reach() < stride ? size : reach(); }

  auto operator<=>(const ConvAxis& other) const = default;  // NOLINT(modernize-use-nullptr)
};

/// All that the choice of an engine depends on. `x` and `y` are dense and channels last, and so is
/// the weight: [out_channels, time.taps, width.taps, in_channels / groups].
struct ConvProblem {
  ConvResult result;
  DType dtype;
  int64_t batch, in_channels, out_channels, groups;
  ConvAxis time, width;
  /// Of all three operands, in bytes.
  int64_t alignment;
  bool tf32 = false;

  bool is_depthwise() const { return groups == in_channels && groups == out_channels; }
  auto operator<=>(const ConvProblem& other) const = default;  // NOLINT(modernize-use-nullptr)
};

ConvProblem problem_of(const ConvArgs& args, ConvResult result, bool allows_tf32);

/// The operands' ids in a plan.
constexpr int64_t conv_x_id = 1, conv_weight_id = 2, conv_y_id = 3;

constexpr int64_t max_conv_workspace = int64_t{256} << 20;

struct ConvPlan {
  /// What the plan was made from, which must outlive it.
  std::vector<CudnnDescriptor> parts;
  CudnnDescriptor plan;
  int64_t workspace_bytes;
};

/// Tells the operation graph, the heuristics or the plan which device it is for.
using NameDevice = std::function<void(cudnnBackendDescriptorType_t, const CudnnDescriptor&)>;

/// The first engine in cuDNN's order that is deterministic, keeps the operands' precision, sums in
/// float and needs at most `max_conv_workspace`. For halves it must use tensor cores, and
/// there may be none. For f32 that is an error.
std::optional<ConvPlan> plan_conv(const ConvProblem& problem, const NameDevice& name_device);

}  // namespace encore::internal::gpu
