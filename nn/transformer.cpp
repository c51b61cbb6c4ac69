#include <cmath>
#include <utility>

#include <encore/nn/internal/layers.h>
#include <encore/nn/transformer.h>
#include <encore/ops/internal/dropout_mask.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>

namespace encore::nn {

namespace {

/// Glorot's uniform start for a [3 * width, width] matrix.
Init projection_init(int64_t width) {
  const double bound = std::sqrt(6 / (4 * static_cast<double>(width)));
  return init::uniform(-bound, bound);
}

}  // namespace

TransformerEncoderLayer::SelfAttention::SelfAttention(Module* parent, std::string name,
                                                      int64_t width, int64_t heads, double dropout)
    : Hookable(parent, std::move(name)),
      in_proj_weight(this, "in_proj_weight", {3 * width, width}, projection_init(width)),
      in_proj_bias(this, "in_proj_bias", {3 * width}, init::constant(0)),
      out_proj(this, "out_proj", width, width, {.bias_init = init::constant(0)}),
      dropout_(this, "dropout", dropout),
      heads_(heads) {
  if (heads < 1 || width % heads != 0)
    fail("TransformerEncoderLayer: ", heads, " heads do not divide a width of ", width);
}

Tensor TransformerEncoderLayer::SelfAttention::operator()(const Tensor& x,
                                                          const AttendTo& to) const {
  const Tensor mixed = internal::in_layer(*this, [&] {
    if (to.memory.defined())
      fail("TransformerEncoderLayer: it attends to its own input, so takes no memory");
    const Tensors qkv = chunk(linear(x, in_proj_weight, in_proj_bias), 3, -1);
    return internal::attend(
        qkv[0], qkv[1], qkv[2],
        {heads_, to.key_lengths, to.causal, dropout_.probability(), {}, to.bias}, to.weights);
  });
  return hooked(x, out_proj(mixed));
}

TransformerEncoderLayer::TransformerEncoderLayer(Module* parent, std::string name, int64_t width,
                                                 int64_t heads,
                                                 const TransformerEncoderLayerOptions& options)
    : Hookable(parent, std::move(name)),
      self_attn(this, "self_attn", width, heads, options.dropout),
      linear1(this, "linear1", width, options.dim_feedforward),
      linear2(this, "linear2", options.dim_feedforward, width),
      norm1(this, "norm1", width, options.layer_norm_eps),
      norm2(this, "norm2", width, options.layer_norm_eps),
      dropout_(this, "dropout", options.dropout),
      activation_(options.activation),
      norm_first_(options.norm_first) {
  if (!activation_) fail("TransformerEncoderLayer: it needs an activation, such as relu");
}

Tensor TransformerEncoderLayer::feed_forward(const Tensor& x) const {
  const auto* plain = activation_.target<internal::Activation>();
  return linear2(plain != nullptr
                     ? internal::activate_and_drop(*plain, linear1(x), dropout_.probability())
                     : dropout_(activation_(linear1(x))));
}

Tensor TransformerEncoderLayer::operator()(const Tensor& x, const AttendTo& to) const {
  if (norm_first_) {
    const Tensor mixed = dropout_.add(self_attn(norm1(x), to), x);
    return hooked(x, dropout_.add(feed_forward(norm2(mixed)), mixed));
  }
  const Tensor mixed = norm1(dropout_.add(self_attn(x, to), x));
  return hooked(x, norm2(dropout_.add(feed_forward(mixed), mixed)));
}

}  // namespace encore::nn
