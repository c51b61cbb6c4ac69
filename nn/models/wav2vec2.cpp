#include <utility>

#include <encore/nn/attention.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/layer_stack.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/internal/waveform.h>
#include <encore/nn/models/wav2vec2.h>
#include <encore/ops/arithmetic.h>

namespace encore::nn {
namespace {

using namespace internal;

struct Settings {
  explicit Settings(Config from) : config(std::move(from)) {
    if (width % heads != 0) config.reject("num_attention_heads", "it must divide hidden_size");
    if (config.flag("add_adapter", false))
      config.reject("add_adapter", "adapters are not implemented");
    if (config.has("adapter_attn_dim"))
      config.reject("adapter_attn_dim", "adapters are not implemented");
    if (config.flag("is_causal", false) || config.flag("is_decoder", false)) {
      config.reject(config.flag("is_causal", false) ? "is_causal" : "is_decoder",
                    "Wav2Vec2 attends both ways");
    }
  }

  Config config;
  int64_t width = config.integer("hidden_size", 768);
  int64_t heads = config.integer("num_attention_heads", 12);
  int64_t layers = layer_count_in(config, "num_hidden_layers", 12);
  int64_t inner_width = config.integer("intermediate_size", 3072);
  double epsilon = epsilon_in(config, "layer_norm_eps", 1e-5);
  double dropout = config.probability("hidden_dropout", 0.1);
  double attention_dropout = config.probability("attention_dropout", 0.1);
  double activation_dropout = config.probability("activation_dropout", 0.1);
  double layerdrop = config.probability("layerdrop", 0.1);
  /// The large layout: each norm comes before its block, not after the residual sum.
  bool norm_first = config.flag("do_stable_layer_norm", false);
  Activation activation = activation_in(config, "hidden_act", "gelu");
  LinearOptions linear = standard_linear(config);
};

struct FeatureProjection : Module {
  FeatureProjection(Module* parent, std::string name, const Settings& s, int64_t channels)
      : Module(parent, std::move(name)),
        norm(this, "layer_norm", channels, s.epsilon),
        projection(this, "projection", channels, s.width),
        dropout(this, "dropout", s.config.probability("feat_proj_dropout", 0)) {}

  Tensor operator()(const Tensor& x) const { return dropout(projection(norm(x))); }

  LayerNorm norm;
  Linear projection;
  Dropout dropout;
};

struct FeedForward : Hookable {
  FeedForward(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        up(this, "intermediate_dense", s.width, s.inner_width, s.linear),
        dropout(this, "intermediate_dropout", s.activation_dropout),
        down(this, "output_dense", s.inner_width, s.width, s.linear),
        activation(s.activation) {}

  Tensor operator()(Tensor x) const {
    const Tensor input = kept_for_hooks(*this, x);
    x = activate_and_drop(activation, up(x), dropout.probability());
    return hooked(input, down(x));
  }

  Linear up;
  Dropout dropout;
  Linear down;
  Activation activation;
};

struct EncoderLayer : Hookable {
  EncoderLayer(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        attention(this, "attention", s.width, s.heads, {s.attention_dropout, s.linear}),
        dropout(this, "dropout", s.dropout),
        attention_norm(this, "layer_norm", s.width, s.epsilon),
        feed_forward(this, "feed_forward", s),
        final_norm(this, "final_layer_norm", s.width, s.epsilon),
        norm_first(s.norm_first) {}

  Tensor operator()(Tensor x, const AttendTo& frames) const {
    const Tensor input = kept_for_hooks(*this, x);
    if (norm_first) {
      x = dropout.add(attention(attention_norm(x), frames), x);
      return hooked(input, dropout.add(feed_forward(final_norm(x)), x));
    }
    x = attention_norm(dropout.add(attention(x, frames), x));
    return hooked(input, final_norm(dropout.add(feed_forward(x), x)));
  }

  MultiheadAttention attention;
  Dropout dropout;
  LayerNorm attention_norm;
  FeedForward feed_forward;
  LayerNorm final_norm;
  bool norm_first;
};

struct Encoder : Module {
  Encoder(Module* parent, std::string name, const Settings& s)
      : Module(parent, std::move(name)),
        positions(this, "pos_conv_embed", s.config, s.width),
        norm(this, "layer_norm", s.width, s.epsilon),
        dropout(this, "dropout", s.dropout),
        layers(this, "layers", s.layers, s),
        layerdrop(s.layerdrop),
        norm_first(s.norm_first) {}

  ModelOutput operator()(Padded frames, const ModelInput& asked) const {
    ModelOutput output{.lengths = frames.lengths};
    const AttendTo to{.key_lengths = frames.lengths,
                      .weights = asked.output_attentions ? &output.attentions : nullptr};
    Tensor x = mask_by_length(std::exchange(frames.values, {}), frames.lengths);
    x = x + positions(x);
    x = dropout(norm_first ? x : norm(x));
    x = run_layers(layers, std::move(x), to, layerdrop, asked, output);
    output.last_hidden_state = norm_first ? norm(x) : x;
    return output;
  }

  PositionalConv positions;
  LayerNorm norm;
  Dropout dropout;
  List<EncoderLayer> layers;
  double layerdrop;
  bool norm_first;
};

}  // namespace

struct Wav2Vec2Model::Parts {
  Parts(Module* model, const Settings& s)
      : width(s.width),
        features(model, "feature_extractor", s.config,
                 {.widths = std::vector<int64_t>(7, 512),
                  .taps = {10, 3, 3, 3, 3, 2, 2},
                  .strides = {5, 2, 2, 2, 2, 2, 2}}),
        projection(model, "feature_projection", s, features.channels()),
        masking(model, s.config, s.width),
        encoder(model, "encoder", s) {}

  int64_t width;
  FeatureEncoder features;
  FeatureProjection projection;
  FrameMasking masking;
  Encoder encoder;
};

Wav2Vec2Model::Wav2Vec2Model(Module* parent, std::string name, const Config& config)
    : WaveformEncoder(parent, std::move(name), config),
      parts_(std::make_unique<Parts>(this, Settings(config))) {}
Wav2Vec2Model::~Wav2Vec2Model() = default;

ModelOutput Wav2Vec2Model::operator()(const ModelInput& input) const {
  Padded frames = parts_->features(input.values, input.lengths);
  frames.values = parts_->projection(frames.values);
  frames.values = parts_->masking(frames.values, frames.lengths, input.time_mask);
  return parts_->encoder(std::move(frames), input);
}

int64_t Wav2Vec2Model::shortest_input() const { return parts_->features.shortest_input(); }
int64_t Wav2Vec2Model::width() const { return parts_->width; }
int64_t Wav2Vec2Model::layer_count() const { return parts_->encoder.layers.size(); }
int64_t Wav2Vec2Model::frames(int64_t samples) const { return parts_->features.frames(samples); }

}  // namespace encore::nn
