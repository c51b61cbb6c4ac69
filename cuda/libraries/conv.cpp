#include <array>
#include <map>
#include <optional>

#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/conv_plan.h>
#include <encore/cuda/libraries/operand.h>

namespace encore::internal::gpu {
namespace {

/// A weight as [out_channels, in_channels / groups, all taps].
View with_taps_merged(const View& weight) {
  const Shape& shape = weight.shape;
  return dense_view(weight.data, weight.dtype, {shape[0], shape[1], shape[2] * shape[3]});
}

/// Working space for a weight with its channels last. cuDNN's quick engines want the weight laid
/// out as the input is, and files have the taps last.
View channels_last_like(Context& context, const View& weight) {
  const Shape& shape = weight.shape;
  return {context.scratch<char>(shape.numel() * size_of(weight.dtype)), weight.dtype, shape,
          Shape{shape[1] * shape[2], 1, shape[1]}};
}

}  // namespace

class Conv::Planner {
 public:
  explicit Planner(const Context& context) {
    check(cudnn().cudnnCreate(&handle_));
    check(cudnn().cudnnSetStream(handle_, context.stream()));
  }

  void run(Context& context, const ConvPlan& plan, void* x, void* weight, void* y) const {
    const std::array pointers{x, weight, y};
    const CudnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {conv_x_id, conv_weight_id, conv_y_id});
    pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, pointers.data());
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             context.scratch<char>(plan.workspace_bytes));
    pack.finalize();
    check(cudnn().cudnnBackendExecute(handle_, plan.plan.get(), pack.get()));
  }

  const std::optional<ConvPlan>& plan_for(const ConvProblem& problem) {
    if (const auto known = plans_.find(problem); known != plans_.end()) return known->second;
    const auto name_device = [&](cudnnBackendDescriptorType_t type, const CudnnDescriptor& part) {
      if (type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        part.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_);
      } else if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        part.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_);
      }
    };
    if (plans_.size() == max_cached_plans) {
      // A plan may own the code of a kernel that is still queued.
      check(cudaDeviceSynchronize(), "queued work");
      plans_.clear();
    }
    return plans_.emplace(problem, plan_conv(problem, name_device)).first->second;
  }

 private:
  cudnnHandle_t handle_ = nullptr;
  std::map<ConvProblem, std::optional<ConvPlan>> plans_;
};

Conv::Conv(Matmul& matmul) : matmul_(matmul) {}
Conv::~Conv() = default;

void Conv::operator()(Context& context, const ConvArgs& args, ConvResult result) {
  const ConvProblem problem = problem_of(args, result, context.allows_tf32());
  const ConvAxis &time = problem.time, &width = problem.width;
  if (time.reach() <= 0 || width.reach() <= 0) {
    const std::array written{&args.y, &args.x, &args.weight};
    return copy(context, {}, *written.at(static_cast<size_t>(result)));
  }
  if (problem.is_depthwise()) return depthwise_conv(context, args, result);
  if (!planner_) planner_ = std::make_unique<Planner>(context);
  const std::optional<ConvPlan>& plan = planner_->plan_for(problem);
  if (!plan) return conv_by_products(context, matmul_, args, result, max_conv_workspace);

  const bool uses_all = time.used_size() == time.size && width.used_size() == width.size;
  if (result == ConvResult::x && !uses_all) copy(context, {}, args.x);
  const View given = with_taps_merged(args.weight), weight = channels_last_like(context, given);
  if (result != ConvResult::weight) copy(context, given, weight);
  planner_->run(context, *plan, args.x.data, weight.data, args.y.data);
  if (result == ConvResult::weight) copy(context, weight, given);
}

}  // namespace encore::internal::gpu
