#pragma once

#include <encore/core/internal/kernel_args.h>
#include <encore/cuda/context.h>

// The kernels of `Backend` that are not a library's. Each queues its work on the context's stream.

namespace encore::internal::gpu {

void map(Context& context, const MapArgs& args);
void generate(Context& context, const GenerateArgs& args);
void dropout(Context& context, const DropoutArgs& args);
void reduce(Context& context, const ReduceArgs& args);
void gather(Context& context, const IndexArgs& args);
void scatter_add(Context& context, const IndexArgs& args);
void softmax(Context& context, const SoftmaxArgs& args);
void softmax_grad(Context& context, const SoftmaxArgs& args);
void cross_entropy(Context& context, const CrossEntropyArgs& args);
void cross_entropy_grad(Context& context, const CrossEntropyArgs& args);
void layer_norm(Context& context, const NormArgs& args);
void layer_norm_grad(Context& context, const NormArgs& args);
void group_norm(Context& context, const NormArgs& args);
void group_norm_grad(Context& context, const NormArgs& args);
void attention(Context& context, const AttentionArgs& args);
void attention_grad(Context& context, const AttentionArgs& args);
void cached_attention(Context& context, const CachedAttentionArgs& args);
void choose(Context& context, const ChooseArgs& args);
void ctc(Context& context, const CtcArgs& args);
void ctc_grad(Context& context, const CtcArgs& args);
void sum_squares(Context& context, const SquaresArgs& args);
void scale(Context& context, const ScaleArgs& args);
void adamw(Context& context, const AdamWArgs& args);

/// Which view of `ConvArgs` a call writes from the other two.
enum class ConvResult { y, x, weight };

/// For a group to each channel of `x` and of `y`.
void depthwise_conv(Context& context, const ConvArgs& args, ConvResult result);
/// Fills `windows`, halves of [groups, positions, taps * a group's channels], with what each
/// position of `y` from `first` on meets in `x`. With `from_y`, the two change places.
void unfold(Context& context, const ConvArgs& args, bool from_y, int64_t first,
            const View& windows);

inline View dense_view(void* data, DType dtype, const Shape& shape) {
  return {data, dtype, shape, dense_strides(shape)};
}

/// Between views of one shape. A `from` without data is zeros.
inline void copy(Context& context, const View& from, const View& to) {
  map(context, {Formula::copy, DType::f32, {{{from}}}, to});
}

}  // namespace encore::internal::gpu
