#pragma once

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

  auto operator<=>(const ConvAxis& other) const = default;  // NOLINT(modernize-use-nullptr)
};

/// All that the choice of an engine depends on. `x` and `y` have one row, are fully aligned, dense
/// and channels last, and so is the weight: [out_channels, time.taps, width.taps, in_channels /
/// groups].
struct ConvProblem {
  ConvResult result;
  DType dtype;
  int64_t in_channels, out_channels, groups;
  ConvAxis time, width;
  bool tf32 = false;

  auto operator<=>(const ConvProblem& other) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The operands' ids in a plan.
constexpr int64_t conv_x_id = 1, conv_weight_id = 2, conv_y_id = 3;

constexpr int64_t max_conv_workspace = int64_t{256} << 20;

struct ConvPlan {
  /// What the plan was made from, which must outlive it.
  std::vector<CudnnDescriptor> parts;
  CudnnDescriptor plan;
  int64_t workspace_bytes;
  /// How many fit engines come before this one.
  int passed_over;
};

/// Tells the operation graph, the heuristics or the plan which device it is for.
using NameDevice = std::function<void(cudnnBackendDescriptorType_t, const CudnnDescriptor&)>;

/// Runs a step that may need memory of its own.
using WithRoom = std::function<void(const std::function<void()>&)>;

/// The first engine in cuDNN's order, after `skipped`, that is fit and can be built. A fit one is
/// deterministic, keeps the operands' precision, sums in float, and for halves uses tensor cores.
/// It needs at most `max_conv_workspace`.
std::optional<ConvPlan> plan_conv(const ConvProblem& problem, const NameDevice& name_device,
                                  int skipped, const WithRoom& with_room);

}  // namespace encore::internal::gpu
