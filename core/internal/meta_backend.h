#pragma once

#include <encore/core/error.h>
#include <encore/core/internal/backend.h>

namespace encore::internal {

/// Ops allocate on it as on any device, which is all that a dry run needs.
class MetaBackend : public Backend {
 public:
  MetaBackend() : Backend(Device::Kind::meta, "meta") {}

  std::string description() const override { return "no device: shapes only"; }
  void* allocate(int64_t) override { return nullptr; }
  void release(void*, int64_t) override {}
  void upload(void*, const void*, int64_t) override {}
  void download(void*, const void*, int64_t) override {
    fail("a tensor on meta has no values to read: run on cpu or cuda");
  }
  void synchronize() override {}
  int64_t scratch_bytes() const override { return 0; }

  void map(const MapArgs&) override {}
  void generate(const GenerateArgs&) override {}
  void reduce(const ReduceArgs&) override {}
  void gather(const IndexArgs&) override {}
  void scatter_add(const IndexArgs&) override {}
  void matmul(const MatmulArgs&) override {}
  void conv(const ConvArgs&) override {}
  void conv_input_grad(const ConvArgs&) override {}
  void conv_weight_grad(const ConvArgs&) override {}
  void softmax(const SoftmaxArgs&) override {}
  void softmax_grad(const SoftmaxArgs&) override {}
  void layer_norm(const NormArgs&) override {}
  void layer_norm_grad(const NormArgs&) override {}
  void group_norm(const NormArgs&) override {}
  void group_norm_grad(const NormArgs&) override {}
  void dropout(const DropoutArgs&) override {}
  void attention(const AttentionArgs&) override {}
  void attention_grad(const AttentionArgs&) override {}
  void cached_attention(const CachedAttentionArgs&) override {}
  void choose(const ChooseArgs&) override {}
  void cross_entropy(const CrossEntropyArgs&) override {}
  void cross_entropy_grad(const CrossEntropyArgs&) override {}
  void ctc(const CtcArgs&) override {}
  void ctc_grad(const CtcArgs&) override {}
  void sum_squares(const SquaresArgs&) override {}
  void scale(const ScaleArgs&) override {}
  void adamw(const AdamWArgs&) override {}
};

}  // namespace encore::internal
