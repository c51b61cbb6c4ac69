#pragma once

#include <optional>

#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/context.h>

// The kernels of `Backend` that are not a library's. Each queues its work on the context's stream.

namespace encore::internal::gpu {

#define ENCORE_KERNEL(name, Args) void name(Context& context, const Args& args);
ENCORE_PLAIN_KERNELS(ENCORE_KERNEL)
#undef ENCORE_KERNEL

// `Joiner` calls these, and some can do a neighbouring call's work too. `column_sums` are of the
// last result, in rows of their own length. Only calls that pass the tests below can be joined.

void map(Context& context, const MapArgs& args);
void reduce(Context& context, const ReduceArgs& args);
void dropout(Context& context, const DropoutArgs& args, const View& column_sums);
void layer_norm(Context& context, const NormArgs& args, const std::optional<DropoutArgs>& before);
void layer_norm_grad(Context& context, const NormArgs& args,
                     const std::optional<DropoutArgs>& after, const View& column_sums);
/// `gelu` must be aligned for packs.
void group_norm(Context& context, const NormArgs& args, const View& gelu);
bool is_packed(const DropoutArgs& args);
bool holds_whole_rows(const NormArgs& args);
bool sums_packs_of_columns(const ReduceArgs& args);

/// What the current device's kernels were compiled for, such as 80 for sm_80.
cudaError_t find_kernel_architecture(int& architecture);

/// Which view of `ConvArgs` a call writes from the other two.
enum class ConvResult { y, x, weight };

/// For a group to each channel of `x` and of `y`.
void depthwise_conv(Context& context, const ConvArgs& args, ConvResult result);
/// Fills `windows`, [groups, positions, taps * a group's channels or more], with what each position
/// of `y` from `first` on meets in `x`, and then zeros. With `from_y`, the two change places.
void unfold(Context& context, const ConvArgs& args, bool from_y, int64_t first,
            const View& windows);

/// `rows`, [batch, time, width, channels], as one sequence of frames: row `b` has its first `used`
/// from frame `b * pitch + lead` on, and all others are zeros.
struct StripRows {
  View rows;
  int64_t pitch, lead, used;
};
/// `count` such frames from `first`, as [groups, count, a group's share of a frame].
struct StripPiece {
  void* data;
  int64_t first, count, groups;
};
void copy_strip(Context& context, const StripRows& rows, const StripPiece& piece, bool to_piece);

inline View dense_view(void* data, DType dtype, const Shape& shape) {
  return {data, dtype, shape, dense_strides(shape)};
}

/// Between views of one shape. A `from` without data is zeros.
inline void copy(Context& context, const View& from, const View& to) {
  map(context, {Formula::copy, DType::f32, {{{from}}}, to});
}

}  // namespace encore::internal::gpu
