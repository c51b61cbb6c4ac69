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
void adamw(Context& context, const AdamWArgs& args);

inline View dense_view(void* data, DType dtype, const Shape& shape) {
  return {data, dtype, shape, dense_strides(shape)};
}

/// Between views of one shape. A `from` without data is zeros.
inline void copy(Context& context, const View& from, const View& to) {
  map(context, {Formula::copy, DType::f32, {{{from}}}, to});
}

}  // namespace encore::internal::gpu
