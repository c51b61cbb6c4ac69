#include <utility>

#include <encore/nn/attention.h>
#include <encore/nn/internal/layers.h>
#include <encore/ops/rotary.h>

namespace encore::nn {
namespace {

int64_t key_width(int64_t width, int64_t heads, const MultiheadAttentionOptions& options) {
  if (heads < 1 || width % heads != 0)
    fail("MultiheadAttention: ", heads, " heads do not divide a width of ", width);
  const int64_t key_heads = options.key_heads.value_or(heads);
  if (key_heads < 1 || heads % key_heads != 0)
    fail("MultiheadAttention: ", key_heads, " key_heads do not divide ", heads, " heads");
  return width / heads * key_heads;
}

}  // namespace

MultiheadAttention::MultiheadAttention(Module* parent, std::string name, int64_t width,
                                       int64_t heads, const MultiheadAttentionOptions& options)
    : Hookable(parent, std::move(name)),
      q_proj(this, "q_proj", width, width, options.projections),
      k_proj(this, "k_proj", width, key_width(width, heads, options), options.projections),
      v_proj(this, "v_proj", width, k_proj.weight.size(0), options.projections),
      out_proj(this, "out_proj", width, width, options.projections),
      dropout_(this, "dropout", options.dropout),
      heads_(heads),
      key_heads_(options.key_heads.value_or(heads)),
      window_(options.window),
      rotary_base_(options.rotary_base) {}

Tensor MultiheadAttention::operator()(const Tensor& x, const AttendTo& to) const {
  const Tensor& memory = to.memory.defined() ? to.memory : x;
  const auto placed = [&](const Tensor& y, int64_t heads) {
    if (!rotary_base_) return y;
    return internal::in_layer(*this,
                              [&] { return rotary(y, {.heads = heads, .base = *rotary_base_}); });
  };
  const Tensor q = placed(q_proj(x), heads_);
  const Tensor k = placed(k_proj(memory), key_heads_);
  const Tensor v = v_proj(memory);
  const AttentionOptions options{.heads = heads_,
                                 .key_lengths = to.key_lengths,
                                 .causal = to.causal,
                                 .dropout = dropout_.probability(),
                                 .bias = to.bias,
                                 .key_heads = key_heads_,
                                 .window = window_};
  const Tensor mixed =
      internal::in_layer(*this, [&] { return internal::attend(q, k, v, options, to.weights); });
  return hooked(x, out_proj(mixed));
}

}  // namespace encore::nn
