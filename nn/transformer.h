#pragma once

#include <functional>

#include <encore/nn/attention.h>
#include <encore/nn/norm.h>
#include <encore/ops/activation.h>

namespace encore::nn {

/// With PyTorch's names and defaults.
struct TransformerEncoderLayerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = relu;
  double layer_norm_eps = 1e-5;
  /// Whether each norm comes before its attention or feed-forward part, and not after the sum.
  bool norm_first = false;
};

/// Self-attention and a feed-forward network over [batch, time, width]. It has PyTorch's weights,
/// under its names.
class TransformerEncoderLayer : public Hookable {
 public:
  /// Attention whose three projections are one matrix.
  class SelfAttention : public Hookable {
   public:
    SelfAttention(Module* parent, std::string name, int64_t width, int64_t heads, double dropout);
    Tensor operator()(const Tensor& x, const AttendTo& to = {}) const;

    Parameter in_proj_weight, in_proj_bias;
    Linear out_proj;

   private:
    Dropout dropout_;
    int64_t heads_;
  };

  TransformerEncoderLayer(Module* parent, std::string name, int64_t width, int64_t heads,
                          const TransformerEncoderLayerOptions& options = {});
  TransformerEncoderLayer(int64_t width, int64_t heads,
                          const TransformerEncoderLayerOptions& options = {})
      : TransformerEncoderLayer(nullptr, "", width, heads, options) {}

  Tensor operator()(const Tensor& x, const AttendTo& to = {}) const;

  SelfAttention self_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2;

 private:
  Tensor feed_forward(const Tensor& x) const;

  Dropout dropout_;
  std::function<Tensor(const Tensor&)> activation_;
  bool norm_first_;
};

}  // namespace encore::nn
