#include <utility>

#include <encore/nn/attention.h>
#include <encore/nn/internal/layers.h>

namespace encore::nn {

MultiheadAttention::MultiheadAttention(Module* parent, std::string name, int64_t width,
                                       int64_t heads, const MultiheadAttentionOptions& options)
    : Hookable(parent, std::move(name)),
      q_proj(this, "q_proj", width, width, options.projections),
      k_proj(this, "k_proj", width, width, options.projections),
      v_proj(this, "v_proj", width, width, options.projections),
      out_proj(this, "out_proj", width, width, options.projections),
      dropout_(this, "dropout", options.dropout),
      heads_(heads) {
  if (heads < 1 || width % heads != 0) {
    fail("MultiheadAttention: ", heads, " heads do not divide a width of ", width);
  }
}

Tensor MultiheadAttention::operator()(const Tensor& x, const AttendTo& to) const {
  const Tensor& memory = to.memory.defined() ? to.memory : x;
  const Tensor q = q_proj(x);
  const Tensor k = k_proj(memory);
  const Tensor v = v_proj(memory);
  const AttentionOptions options{.heads = heads_,
                                 .key_lengths = to.key_lengths,
                                 .causal = to.causal,
                                 .dropout = dropout_.probability(),
                                 .bias = to.bias};
  const Tensor mixed =
      internal::in_layer(*this, [&] { return internal::attend(q, k, v, options, to.weights); });
  return hooked(x, out_proj(mixed));
}

}  // namespace encore::nn
