#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/core/internal/derived.h>
#include <encore/core/internal/thread_state.h>
#include <encore/nn/conv.h>
#include <encore/nn/dropout.h>
#include <encore/nn/internal/layers.h>
#include <encore/nn/models/internal/disentangled_encoder.h>
#include <encore/nn/models/internal/layer_stack.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/internal/weight_casts.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/attention.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

using namespace nn;
using Settings = DisentangledSettings;

/// What all the layers of one call share.
struct Context {
  Lengths lengths;
  /// The part of the table of relative positions that this length reads, and each distance's row.
  Tensor positions{};
  std::vector<int64_t> position_rows{};
  Tensors* weights = nullptr;
  /// If the layers may cache their projections of `positions`: the weights that it comes from.
  Tensors position_sources{};
};

/// Calls of any length may share projections of the position table. So outside training, the part
/// that is projected reaches a power of two from the middle, and only a few parts are ever cached.
std::pair<int64_t, int64_t> shared_part(int64_t first, int64_t end, int64_t span) {
  const auto reach = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>({span - first, end - span, 32}))));
  return {std::max<int64_t>(span - reach, 0), std::min(span + reach, 2 * span)};
}

Tensor project_positions(const Linear& layer, const Tensor& positions, Tensors sources) {
  if (sources.empty() || !layer.is_plain()) return layer(positions);
  sources.insert(sources.end(), {layer.weight, layer.bias});
  return derived_from(sources, positions.size(0), [&] { return layer(positions); });
}

class SelfAttention : public Hookable {
 public:
  SelfAttention(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        heads_(s.heads),
        scale_(s.score_scale),
        q_bias_(bias_of_first_version(s, "q_bias")),
        v_bias_(bias_of_first_version(s, "v_bias")),
        position_dropout_(this, "pos_dropout", s.dropout),
        dropout_(this, "dropout", s.attention_dropout) {
    const bool first = s.dialect == Dialect::deberta;
    const auto add = [&](const char* part, int64_t out, bool bias) {
      return std::make_shared<Linear>(this, part, s.width, out, standard_linear(s.config, bias));
    };
    if (first) {
      joined_ = add("in_proj", 3 * s.width, false);
    } else {
      query_ = add("query_proj", s.width, true);
      key_ = add("key_proj", s.width, true);
      value_ = add("value_proj", s.width, true);
    }
    if (s.content_to_position)
      position_key_ =
          s.shares_projections ? key_ : add(first ? "pos_proj" : "pos_key_proj", s.width, !first);
    if (s.position_to_content)
      position_query_ = s.shares_projections
                            ? query_
                            : add(first ? "pos_q_proj" : "pos_query_proj", s.width, true);
  }

  Tensor operator()(const Tensor& x, const Context& context) const {
    AttentionOptions options{.heads = heads_,
                             .key_lengths = context.lengths,
                             .dropout = dropout_.probability(),
                             .scale = scale_,
                             .position_rows = context.position_rows};
    Tensors qkv =
        joined_ ? Tensors{project_joined(x)} : Tensors{(*query_)(x), (*key_)(x), (*value_)(x)};
    if (context.positions.defined()) {
      const Tensor positions = position_dropout_(context.positions);
      const Tensors sources =
          position_dropout_.probability() == 0 ? context.position_sources : Tensors();
      if (position_key_) options.position_k = project_positions(*position_key_, positions, sources);
      if (position_query_)
        options.position_q = project_positions(*position_query_, positions, sources);
    }
    if (joined_ && context.weights == nullptr) {
      const Packing& packing = Packing::current();
      qkv[0] = packing.unpack(qkv[0]);
      return hooked(x, packing.pack(interleaved_attention(qkv[0], options, packing.lengths())));
    }
    if (joined_) qkv = taken_apart(qkv[0]);
    return hooked(x, attend(qkv[0], qkv[1], qkv[2], options, context.weights));
  }

 private:
  Parameter bias_of_first_version(const Settings& s, const char* part) {
    return s.dialect == Dialect::deberta ? Parameter(this, part, {s.width}, init::constant(0))
                                         : Parameter();
  }

  /// The first version has one weight, with each head's queries, keys and values in turn.
  Tensor project_joined(const Tensor& x) const {
    const Shape by_head{heads_, x.size(2) / heads_};
    const Tensor none = expand(scalar(0, q_bias_.dtype(), q_bias_.device()), by_head);
    const Tensor biases = concat({reshape(q_bias_, by_head), none, reshape(v_bias_, by_head)}, 1);
    if (joined_->is_plain()) return linear(x, joined_->weight, flatten(biases));
    const Tensor projected = (*joined_)(x);
    return projected + flatten(biases).to(projected.dtype());
  }

  Tensors taken_apart(const Tensor& all) const {
    const int64_t size = all.size(2) / heads_ / 3;
    Tensors parts = split(reshape(all, {all.size(0), all.size(1), heads_, 3 * size}), size, 3);
    for (Tensor& part : parts) part = flatten(part, 2);
    return parts;
  }

  int64_t heads_;
  double scale_;
  Parameter q_bias_, v_bias_;
  std::shared_ptr<Linear> joined_, query_, key_, value_, position_key_, position_query_;
  Dropout position_dropout_, dropout_;
};

/// The end of a block: a projection, the residual sum and a norm.
struct Output : Hookable {
  Output(Module* parent, std::string name, const Settings& s, int64_t in)
      : Hookable(parent, std::move(name)),
        dense(this, "dense", in, s.width, s.linear),
        norm(this, "LayerNorm", s.width, s.epsilon),
        dropout(this, "dropout", s.dropout) {}

  Tensor operator()(Tensor x, const Tensor& residual) const {
    const Tensor input = kept_for_hooks(*this, x);
    x = dense(x);
    x = dropout.add(x, residual);
    return hooked(input, norm(x));
  }

  Linear dense;
  LayerNorm norm;
  Dropout dropout;
};

ConvLayerOptions conv_options(const Settings& s) {
  const int64_t groups = s.config.integer("conv_groups", 1);
  if (s.width % groups != 0) s.config.reject("conv_groups", "it must divide hidden_size");
  return {.padding = s.conv_taps / 2, .groups = groups, .weight_init = standard_weights(s.config)};
}

}  // namespace

struct DisentangledEncoder::Layer : Hookable {
  Layer(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        attention(this, "attention.self", s),
        attention_output(this, "attention.output", s, s.width),
        up(this, "intermediate.dense", s.width, s.inner_width, s.linear),
        output(this, "output", s, s.inner_width),
        activation(s.activation) {}

  Tensor operator()(Tensor x, const Context& context) const {
    const Tensor input = kept_for_hooks(*this, x);
    x = attention_output(attention(x, context), x);
    Tensor inner = activation(up(x));
    return hooked(input, output(std::move(inner), x));
  }

  SelfAttention attention;
  Output attention_output;
  Linear up;
  Output output;
  Activation activation;
};

/// Reads the first layer's input, and joins its output.
struct DisentangledEncoder::Convolution : Module {
  Convolution(Module* parent, std::string name, const Settings& s)
      : Module(parent, std::move(name)),
        conv(this, "conv", s.width, s.width, s.conv_taps, conv_options(s)),
        norm(this, "LayerNorm", s.width, s.epsilon),
        dropout(this, "dropout", s.dropout),
        activation(activation_in(s.config, "conv_act", "tanh")) {}

  Tensor operator()(const Tensor& input, const Tensor& output, const Lengths& lengths) const {
    const Packing& packing = Packing::current();
    const Tensor mixed = conv(padded_with_zeros(input, lengths));
    return norm(output + activation(dropout(packing.pack(mixed))));
  }

  Conv1d conv;
  LayerNorm norm;
  Dropout dropout;
  Activation activation;
};

DisentangledEncoder::DisentangledEncoder(Module* parent, std::string name,
                                         const DisentangledSettings& settings)
    : Module(parent, std::move(name)),
      layers_(this, "layer", settings.layers, settings),
      buckets_(settings.buckets),
      reads_positions_(settings.content_to_position || settings.position_to_content),
      positions_(buckets_.span > 0
                     ? Parameter(this, "rel_embeddings.weight", {2 * buckets_.span, settings.width},
                                 standard_weights(settings.config))
                     : Parameter()) {
  if (settings.norms_positions)
    position_norm_.emplace(this, "LayerNorm", settings.width, settings.epsilon);
  if (settings.conv_taps > 0) convolution_ = std::make_unique<Convolution>(this, "conv", settings);
}

DisentangledEncoder::~DisentangledEncoder() = default;

ModelOutput DisentangledEncoder::operator()(Tensor x, const Lengths& lengths,
                                            const ModelInput& asked) const {
  ModelOutput output{.lengths = lengths};
  Context context{.lengths = lengths,
                  .weights = asked.output_attentions ? &output.attentions : nullptr};
  if (reads_positions_) {
    context.position_rows = buckets_.rows(x.size(1));
    int64_t first = context.position_rows.back(), end = context.position_rows.front() + 1;
    if (!is_training()) std::tie(first, end) = shared_part(first, end, buckets_.span);
    context.positions = slice(positions_, 0, first, end);
    for (int64_t& row : context.position_rows) row -= first;
    if (position_norm_) context.positions = (*position_norm_)(context.positions);
    // Autocast is asked for to save memory, and a trace of dtypes should see every op.
    if (!is_training() && !grad_enabled() && !autocast_dtype() && thread_state().tap == nullptr &&
        !(position_norm_ && position_norm_->has_hooks())) {
      context.position_sources = position_norm_ ? position_norm_->parameters() : Tensors();
      context.position_sources.push_back(positions_);
    }
  }
  const Packing packing(lengths, x.size(1), x.device());
  const Packing::Scope scope(packing);
  x = packing.pack(x);
  const Convolution* convolution = convolution_.get();
  const CastTogether all_casts(weights_to_keep(layers_));
  for (const Layer& layer : layers_) {
    note_hidden_state(x, asked, output);
    const CastTogether casts(weights_to_cast(layer));
    if (convolution == nullptr) {
      x = layer(std::move(x), context);
    } else {
      x = (*std::exchange(convolution, nullptr))(x, layer(x, context), lengths);
    }
  }
  output.last_hidden_state = last_hidden_state(x, asked, output);
  return output;
}

}  // namespace encore::internal
