// A convolution as matrix products, a batch entry to a group.

#include <algorithm>

#include <encore/core/internal/portable.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/conv.h>

namespace encore::internal::gpu {
namespace {

View transposed(View x) {
  std::swap(x.shape[1], x.shape[2]);
  std::swap(x.strides[1], x.strides[2]);
  return x;
}

/// Some positions of `x` or `y`, as [groups, positions, a group's channels].
View by_group(const View& x, int64_t groups, int64_t first, int64_t count) {
  const int64_t channels = x.shape[3];
  return {static_cast<char*>(x.data) + first * channels * size_of(x.dtype),
          x.dtype,
          {groups, count, channels / groups},
          {channels / groups, channels, 1}};
}

}  // namespace

void conv_by_products(Context& context, Matmul& matmul, const ConvArgs& args, ConvResult result,
                      int64_t workspace_bytes) {
  const bool from_y = result == ConvResult::x, sums_weight = result == ConvResult::weight;
  const View& target = from_y ? args.x : args.y;
  const DType dtype = target.dtype;
  const int64_t groups = args.groups, taps = args.weight.shape.product(2, 4);
  const int64_t outs = args.weight.shape[0] / groups, ins = args.weight.shape[1];
  const int64_t columns = from_y ? ins : outs, depth = taps * (from_y ? outs : ins);

  // The weight as the file has it, and laid out as [groups, columns, taps, the windows' channels].
  const View given = dense_view(args.weight.data, dtype, {groups, outs, ins, taps});
  const DType stored = sums_weight ? DType::f32 : dtype;
  const View weight = dense_view(context.scratch<char>(given.shape.numel() * size_of(stored)),
                                 stored, {groups, columns, depth});
  const View reordered{
      weight.data, stored, given.shape,
      from_y ? Shape{columns * depth, 1, depth, outs} : Shape{columns * depth, depth, 1, ins}};
  if (!sums_weight) copy(context, given, reordered);

  const int64_t positions = target.shape.product(0, 3);
  const int64_t position_bytes = groups * (depth + columns) * size_of(dtype);
  const int64_t step = std::clamp<int64_t>(workspace_bytes / position_bytes, 1, positions);
  void* windows_space = context.scratch<char>(step * groups * depth * size_of(dtype));
  void* results_space = context.scratch<char>(step * groups * columns * size_of(dtype));
  for (int64_t first = 0; first < positions; first += step) {
    const int64_t count = std::min(step, positions - first);
    const View windows = dense_view(windows_space, dtype, {groups, count, depth});
    const View place = by_group(target, groups, first, count);
    unfold(context, args, from_y, first, windows);
    if (sums_weight) {
      matmul(context, {transposed(place), windows, {}, weight, first > 0});
      continue;
    }
    const View results = groups == 1 ? place : dense_view(results_space, dtype, place.shape);
    matmul(context, {windows, transposed(weight), {}, results});
    if (groups > 1) copy(context, results, place);
  }
  if (sums_weight) copy(context, reordered, given);
}

}  // namespace encore::internal::gpu
