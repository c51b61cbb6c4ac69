#include <array>
#include <bit>

#include <encore/cuda/libraries/conv_cudnn.h>
#include <encore/cuda/libraries/operand.h>

namespace encore::internal::gpu {
namespace {

/// A GPU takes about as long over any smaller piece.
constexpr int64_t small_bytes = int64_t{2} << 20;
/// The first batch has plans made for batches up to this many times as large.
constexpr int64_t headroom = 8;

/// One that holds all that is `left`, if that wastes little, and else the largest that it fills.
int64_t next_size(const Strip& strip, const std::vector<int64_t>& sizes, int64_t left) {
  const auto enough = std::ranges::lower_bound(sizes, left);
  if (enough == sizes.end()) return sizes.back();
  const bool wastes_little =
      *enough - left <= strip.positions() / 4 || *enough * strip.position_bytes() <= small_bytes;
  return wastes_little || enough == sizes.begin() ? *enough : *(enough - 1);
}

}  // namespace

std::vector<int64_t> piece_sizes(const Strip& strip) {
  constexpr int64_t least = 16;
  const auto most = static_cast<uint64_t>(Strip::piece_bytes / strip.position_bytes());
  std::vector<int64_t> sizes{std::max<int64_t>(static_cast<int64_t>(std::bit_floor(most)), 1)};
  while (sizes.back() > least)
    sizes.push_back(sizes.back() / (sizes.back() * strip.position_bytes() > small_bytes ? 2 : 8));
  std::ranges::reverse(sizes);
  return sizes;
}

ConvProblem problem_of(const ConvArgs& args, ConvResult result, int64_t size, bool allows_tf32) {
  const Strip strip(args);
  // A frame of `x` gets its gradient from earlier positions too.
  const int64_t count = size + (result == ConvResult::x ? strip.overlap() : 0);
  const Shape& weight = args.weight.shape;
  return {
      .result = result,
      .dtype = args.x.dtype,
      .in_channels = args.x.shape[3],
      .out_channels = args.y.shape[3],
      .groups = args.groups,
      .time = {strip.x_frames(count), count, weight[2], args.time.stride, 0, args.time.dilation},
      .width = {args.x.shape[2], args.y.shape[2], weight[3], args.width.stride, args.width.padding,
                args.width.dilation},
      .tf32 = allows_tf32 && args.x.dtype == DType::f32};
}

CudnnConv::CudnnConv(Context& context) {
  context.with_room([&] { check(cudnn().cudnnCreate(&handle_)); });
  check(cudnn().cudnnSetStream(handle_, context.stream()));
}

std::optional<ConvPlan> CudnnConv::make_plan(Context& context, const ConvProblem& problem,
                                             int failed) const {
  const auto name_device = [&](cudnnBackendDescriptorType_t type, const CudnnDescriptor& part) {
    if (type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
      part.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_);
    } else if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      part.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_);
    }
  };
  return plan_conv(problem, name_device, failed,
                   [&](const std::function<void()>& step) { context.with_room(step); });
}

std::optional<ConvPlan>& CudnnConv::plan_for(Context& context, const ConvProblem& problem) {
  if (const auto known = plans_.find(problem); known != plans_.end()) return known->second;
  if (plans_.size() == max_cached_plans) {
    // A plan may own the code of a kernel that is still queued.
    check(cudaDeviceSynchronize(), "queued work");
    plans_.clear();
  }
  return plans_.emplace(problem, make_plan(context, problem, 0)).first->second;
}

bool CudnnConv::execute(Context& context, const ConvProblem& problem, void* x, void* weight,
                        void* y) {
  for (std::optional<ConvPlan>& plan = plan_for(context, problem); plan;) {
    const Context::Loan loan(context);
    const std::array pointers{x, weight, y};
    const CudnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {conv_x_id, conv_weight_id, conv_y_id});
    pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, pointers.data());
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             context.scratch<char>(plan->workspace_bytes));
    pack.finalize();
    const auto start = [&] {
      check(cudnn().cudnnBackendExecute(handle_, plan->plan.get(), pack.get()));
    };
    if (succeeds([&] { context.with_room(start); })) return true;
    // If an earlier kernel is what failed, this says so.
    check(cudaDeviceSynchronize(), "queued work");
    plan = make_plan(context, problem, plan->passed_over + 1);
  }
  return false;
}

bool CudnnConv::run(Context& context, const ConvArgs& args, ConvResult result) {
  const Strip strip(args);
  const auto problem_for = [&](int64_t size) {
    return problem_of(args, result, size, context.allows_tf32());
  };
  const std::vector<int64_t> sizes = piece_sizes(strip);
  if (!plans_.contains(problem_for(sizes[0]))) {
    for (size_t i = 0; i < sizes.size() && (i == 0 || sizes[i - 1] < headroom * strip.positions());
         ++i)
      plan_for(context, problem_for(sizes[i]));
  }

  const View given = with_taps_merged(args.weight);
  const View weight = channels_last_like(context, given, given.dtype);
  const bool sums_weight = result == ConvResult::weight;
  const View total = sums_weight ? channels_last_like(context, given, DType::f32) : View{};
  if (!sums_weight) copy(context, given, weight);
  for (int64_t first = 0, size = 0; first < strip.positions(); first += size) {
    size = next_size(strip, sizes, strip.positions() - first);
    const ConvProblem problem = problem_for(size);
    const int64_t count = problem.time.out_size, lead = count - size;
    const Context::Loan loan(context);
    char* x = context.scratch<char>(problem.time.size * Strip::frame_bytes(args.x));
    char* y = context.scratch<char>(count * Strip::frame_bytes(args.y));
    if (result != ConvResult::x) strip.read_x(context, first, count, x, 1);
    if (result != ConvResult::y) strip.read_y(context, first - lead, count, y);
    if (!execute(context, problem, x, weight.data, y)) return false;
    if (result == ConvResult::y) strip.write_y(context, first, size, y);
    if (result == ConvResult::x)
      strip.write_x(context, first, size, x + lead * args.time.stride * Strip::frame_bytes(args.x));
    if (!sums_weight) continue;
    const auto flat = [](const View& v) { return dense_view(v.data, v.dtype, {v.shape.numel()}); };
    map(context, {Formula::add,
                  DType::f32,
                  {{{flat(weight)}, {first > 0 ? flat(total) : View{}}}},
                  flat(total)});
  }
  if (sums_weight) copy(context, total, given);
  return true;
}

}  // namespace encore::internal::gpu
