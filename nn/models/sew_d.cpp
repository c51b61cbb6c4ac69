#include <utility>

#include <encore/nn/dropout.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/disentangled_encoder.h>
#include <encore/nn/models/internal/waveform.h>
#include <encore/nn/models/sew_d.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/join.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;

/// The transformer runs on the means of `squeeze` frames at a time, and a projection widens its
/// result to that many frames again. Frames left over at the end come back as zeros.
struct SqueezedEncoder : Module {
  SqueezedEncoder(Module* parent, std::string name, const DisentangledSettings& s)
      : Module(parent, std::move(name)),
        squeeze(s.config.integer("squeeze_factor", 2)),
        positions(this, "pos_conv_embed", s.config, s.width, squeeze),
        encoder(this, "encoder", s),
        upsample(this, "upsample.projection", s.width, s.width * squeeze, s.linear),
        activation(activation_in(s.config, "feat_extract_activation", "gelu")) {}

  ModelOutput operator()(Padded frames, const ModelInput& asked) const {
    const Shape shape = frames.values.shape();
    const int64_t groups = shape[1] / squeeze;
    Lengths lengths = frames.lengths;
    for (int64_t& length : lengths) length /= squeeze;

    Tensor x = mask_by_length(std::exchange(frames.values, {}), frames.lengths);
    x = mean(reshape(slice(x, 1, 0, groups * squeeze), {shape[0], groups, squeeze, shape[2]}), 2) +
        positions(x);
    ModelOutput output = encoder(std::move(x), lengths, asked);
    x = mask_by_length(activation(upsample(output.last_hidden_state)), lengths);
    x = reshape(x, shape.with(1, groups * squeeze));
    output.last_hidden_state = x.size(1) < shape[1] ? pad(x, 1, 0, shape[1] - x.size(1)) : x;
    output.lengths = frames.lengths;
    return output;
  }

  int64_t squeeze;
  PositionalConv positions;
  DisentangledEncoder encoder;
  Linear upsample;
  Activation activation;
};

}  // namespace

struct SewDModel::Parts {
  Parts(Module* model, const DisentangledSettings& s)
      : width(s.width),
        layers(s.layers),
        features(model, "feature_extractor", s.config,
                 {.widths = {64, 128, 128, 128, 128, 256, 256, 256, 256, 512, 512, 512, 512},
                  .taps = {10, 3, 1, 3, 1, 3, 1, 3, 1, 2, 1, 2, 1},
                  .strides = {5, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1},
                  .least_frames = s.config.integer("squeeze_factor", 2)}),
        norm(model, "layer_norm", features.channels(),
             epsilon_in(s.config, "feature_layer_norm_eps", 1e-5)),
        dropout(model, "feature_dropout", s.config.probability("feat_proj_dropout", 0)),
        masking(model, s.config, width),
        encoder(model, "encoder", s) {
    if (features.channels() != width)
      projection.emplace(model, "feature_projection", features.channels(), width, s.linear);
  }

  int64_t width, layers;
  FeatureEncoder features;
  LayerNorm norm;
  std::optional<Linear> projection;
  Dropout dropout;
  FrameMasking masking;
  SqueezedEncoder encoder;
};

SewDModel::SewDModel(Module* parent, std::string name, const Config& config)
    : WaveformEncoder(parent, std::move(name), config),
      parts_(std::make_unique<Parts>(this, DisentangledSettings(config, Dialect::sew_d))) {}
SewDModel::~SewDModel() = default;

ModelOutput SewDModel::operator()(const ModelInput& input) const {
  Padded frames = parts_->features(input.values, input.lengths);
  frames.values = parts_->norm(frames.values);
  if (parts_->projection) frames.values = (*parts_->projection)(frames.values);
  frames.values = parts_->masking(parts_->dropout(frames.values), frames.lengths, input.time_mask);
  return parts_->encoder(std::move(frames), input);
}

int64_t SewDModel::shortest_input() const { return parts_->features.shortest_input(); }
int64_t SewDModel::width() const { return parts_->width; }
int64_t SewDModel::layer_count() const { return parts_->layers; }
int64_t SewDModel::frames(int64_t samples) const { return parts_->features.frames(samples); }
int64_t SewDModel::squeeze() const { return parts_->encoder.squeeze; }

}  // namespace encore::nn
