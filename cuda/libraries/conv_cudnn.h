#pragma once

#include <map>
#include <optional>
#include <vector>

#include <encore/cuda/libraries/conv_plan.h>
#include <encore/cuda/libraries/conv_strip.h>

namespace encore::internal::gpu {

/// A plan takes cuDNN tens of milliseconds, and serves one size. So it is given a `Strip`, in
/// pieces whose sizes come from this short list, smallest first.
std::vector<int64_t> piece_sizes(const Strip& strip);
/// For a piece that yields `size` positions.
ConvProblem problem_of(const ConvArgs& args, ConvResult result, int64_t size, bool allows_tf32);

/// One device's convolutions by cuDNN.
class CudnnConv {
 public:
  explicit CudnnConv(Context& context);

  /// False if it has no engine that is fit and works. The result may then be partly written.
  bool run(Context& context, const ConvArgs& args, ConvResult result);

 private:
  std::optional<ConvPlan>& plan_for(Context& context, const ConvProblem& problem);
  std::optional<ConvPlan> make_plan(Context& context, const ConvProblem& problem, int failed) const;
  bool execute(Context& context, const ConvProblem& problem, void* x, void* weight, void* y);

  cudnnHandle_t handle_ = nullptr;
  std::map<ConvProblem, std::optional<ConvPlan>> plans_;
};

}  // namespace encore::internal::gpu
