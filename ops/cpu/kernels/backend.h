#pragma once

#include <algorithm>
#include <cstdint>

#include <encore/core/parallel.h>
#include <encore/ops/cpu/host_backend.h>
#include <encore/ops/cpu/scratch.h>

// The build renames this namespace for each instruction set.
namespace encore::internal::cpu_kernels {

class CpuBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  void map(const MapArgs& args) override;
  void generate(const GenerateArgs& args) override;
  void reduce(const ReduceArgs& args) override;
  void gather(const IndexArgs& args) override;
  void scatter_add(const IndexArgs& args) override;
  void matmul(const MatmulArgs& args) override;
  void conv(const ConvArgs& args) override;
  void conv_input_grad(const ConvArgs& args) override;
  void conv_weight_grad(const ConvArgs& args) override;
  void softmax(const SoftmaxArgs& args) override;
  void softmax_grad(const SoftmaxArgs& args) override;
  void layer_norm(const NormArgs& args) override;
  void layer_norm_grad(const NormArgs& args) override;
  void group_norm(const NormArgs& args) override;
  void group_norm_grad(const NormArgs& args) override;
  void dropout(const DropoutArgs& args) override;
  void attention(const AttentionArgs& args) override;
  void attention_grad(const AttentionArgs& args) override;
  void cached_attention(const CachedAttentionArgs& args) override;
  void choose(const ChooseArgs& args) override;
  void cross_entropy(const CrossEntropyArgs& args) override;
  void cross_entropy_grad(const CrossEntropyArgs& args) override;
  void ctc(const CtcArgs& args) override;
  void ctc_grad(const CtcArgs& args) override;
  void sum_squares(const SquaresArgs& args) override;
  void scale(const ScaleArgs& args) override;
  void adamw(const AdamWArgs& args) override;
};

/// Calls `body(T{})` with the type in which floats stored as `dtype` are computed.
template <class Body>
void with_float_type(DType dtype, const Body& body) {
  dtype == DType::f64 ? body(double{}) : body(float{});
}

/// The same for any dtype.
template <class Body>
void with_compute_type(DType dtype, const Body& body) {
  is_floating(dtype) ? with_float_type(dtype, body) : body(int64_t{});
}

/// Calls `body(begin, end)` on pieces of `[0, count)`, in parallel if there is enough to do.
/// `cost` is the elements that one item touches.
template <class Body>
void for_ranges(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t least_work = 1 << 14;
  constexpr int64_t pieces_per_thread = 4;
  const int64_t least_items = ceil_div(least_work, std::max<int64_t>(cost, 1));
  const int64_t pieces = std::min(count / least_items, pieces_per_thread * thread_count());
  if (pieces <= 1) return body(int64_t{0}, count);
  parallel_for(pieces, [&](int64_t i) { body(count * i / pieces, count * (i + 1) / pieces); });
}

}  // namespace encore::internal::cpu_kernels
