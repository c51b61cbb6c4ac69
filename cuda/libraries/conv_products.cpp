// Convolutions as matrix products.

#include <algorithm>

#include <encore/core/internal/portable.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/conv.h>
#include <encore/cuda/libraries/conv_strip.h>
#include <encore/cuda/libraries/operand.h>

namespace encore::internal::gpu {
namespace {

View transposed(View x) {
  std::swap(x.shape[1], x.shape[2]);
  std::swap(x.strides[1], x.strides[2]);
  return x;
}

void* after(const View& x, int64_t elements) {
  return static_cast<char*>(x.data) + elements * size_of(x.dtype);
}

/// Some positions of `x` or `y`, as [groups, positions, a group's channels].
View by_group(const View& x, int64_t groups, int64_t first, int64_t count) {
  const int64_t channels = x.shape[3];
  return {after(x, first * channels),
          x.dtype,
          {groups, count, channels / groups},
          {channels / groups, channels, 1}};
}

}  // namespace

// With channels last, a window is a run of memory, and so a row of a matrix. cuBLAS takes no rows
// that overlap, so the positions are dealt out in turn to as many matrices as it takes to part
// them.
void conv_by_windows(Context& context, Matmul& matmul, const ConvArgs& args) {
  constexpr int64_t most_launches = 4;
  const DType dtype = args.x.dtype;
  const View given = with_taps_merged(args.weight);
  const View weight = channels_last_like(context, given, dtype);
  copy(context, given, weight);
  const Strip strip(args);
  const int64_t groups = args.groups, turns = strip.overlap() + 1, channels = args.y.shape[3];
  const int64_t outs = channels / groups, ins = given.shape[1], depth = ins * given.shape[2];
  const int64_t step = args.time.stride * ins;
  // Of `batch` matrices of `count` windows, each `x_apart` and `y_apart` from the one before.
  const auto multiply = [&](void* x, void* y, int64_t group, int64_t batch, int64_t count,
                            int64_t x_apart, int64_t y_apart) {
    matmul(context,
           {{x, dtype, {batch, count, depth}, {x_apart, turns * step, 1}},
            {after(weight, group * outs * depth), dtype, {batch, depth, outs}, {0, 1, depth}},
            {},
            {y, dtype, {batch, count, outs}, {y_apart, turns * channels, 1}}});
  };

  if (groups == 1 && args.time.padding == 0 && turns <= most_launches) {
    const int64_t frames = args.y.shape[1];
    for (int64_t turn = 0; turn < std::min(turns, frames); ++turn) {
      multiply(after(args.x, turn * step), after(args.y, turn * channels), 0, args.x.shape[0],
               ceil_div(frames - turn, turns), args.x.shape[1] * ins, frames * channels);
    }
    return;
  }
  const int64_t fitting = std::max<int64_t>(Strip::piece_bytes / strip.position_bytes(), 1);
  const int64_t most = round_up(std::min(fitting, strip.positions()), turns);
  const auto space = [&](int64_t bytes) {
    return dense_view(context.scratch<char>(bytes), dtype, {});
  };
  const View x = space(strip.x_frames(most) * Strip::frame_bytes(args.x));
  const View y = space(most * Strip::frame_bytes(args.y));
  for (int64_t first = 0; first < strip.positions(); first += most) {
    const int64_t count = std::min(most, round_up(strip.positions() - first, turns));
    strip.read_x(context, first, count, x.data, groups);
    for (int64_t group = 0; group < groups; ++group) {
      multiply(after(x, group * strip.x_frames(count) * ins), after(y, group * outs), group, turns,
               count / turns, step, channels);
    }
    strip.write_y(context, first, count, y.data);
  }
}

bool is_pointwise(const ConvArgs& args) {
  const auto is_plain = [](const ConvArgs::Axis& x) { return x.stride == 1 && x.padding == 0; };
  return args.weight.shape.product(2, 4) == 1 && is_plain(args.time) && is_plain(args.width) &&
         args.x.shape[1] == args.y.shape[1];
}

void conv_by_unfolding(Context& context, Matmul& matmul, const ConvArgs& args, ConvResult result,
                       int64_t workspace_bytes) {
  const bool from_y = result == ConvResult::x, sums_weight = result == ConvResult::weight;
  const bool in_place = is_pointwise(args);
  const View &source = from_y ? args.y : args.x, &target = from_y ? args.x : args.y;
  const DType dtype = target.dtype;
  const int64_t groups = args.groups, taps = args.weight.shape.product(2, 4);
  const int64_t outs = args.weight.shape[0] / groups, ins = args.weight.shape[1];
  const int64_t columns = from_y ? ins : outs, used = taps * (from_y ? outs : ins);
  // Zeros fill a window up to the alignment of cuBLAS's quick kernels.
  const int64_t depth = in_place ? used : round_up(used, full_alignment / size_of(dtype));

  // The weight as the file has it, and laid out as [groups, columns, taps, the windows' channels].
  const View given = dense_view(args.weight.data, dtype, {groups, outs, ins, taps});
  const DType stored = sums_weight ? DType::f32 : dtype;
  const Shape shape{groups, columns, depth};
  const View weight =
      dense_view(context.scratch<char>(shape.numel() * size_of(stored)), stored, shape);
  const View reordered{
      weight.data, stored, given.shape,
      from_y ? Shape{columns * depth, 1, depth, outs} : Shape{columns * depth, depth, 1, ins}};
  if (!sums_weight && depth > used) copy(context, {}, weight);
  if (!sums_weight) copy(context, given, reordered);

  const int64_t positions = target.shape.product(0, 3);
  const int64_t position_bytes = groups * depth * size_of(dtype);
  const int64_t step =
      in_place ? positions : std::clamp<int64_t>(workspace_bytes / position_bytes, 1, positions);
  void* space = in_place ? nullptr : context.scratch<char>(step * position_bytes);
  for (int64_t first = 0; first < positions; first += step) {
    const int64_t count = std::min(step, positions - first);
    const View windows = in_place ? by_group(source, groups, first, count)
                                  : dense_view(space, dtype, {groups, count, depth});
    const View place = by_group(target, groups, first, count);
    if (!in_place) unfold(context, args, from_y, first, windows);
    sums_weight ? matmul(context, {transposed(place), windows, {}, weight, first > 0})
                : matmul(context, {windows, transposed(weight), {}, place});
  }
  if (sums_weight) copy(context, reordered, given);
}

}  // namespace encore::internal::gpu
