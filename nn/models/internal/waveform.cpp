#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/models/internal/row_groups.h>
#include <encore/nn/models/internal/waveform.h>
#include <encore/nn/models/internal/weight_casts.h>
#include <encore/ops/compare.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/norm.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

using nn::Config;
namespace init = nn::init;

double root(int64_t value) { return std::sqrt(static_cast<double>(value)); }

int64_t positional_groups(const Config& config, int64_t width) {
  const int64_t groups = config.integer("num_conv_pos_embedding_groups", 16);
  if (width % groups != 0)
    config.reject("num_conv_pos_embedding_groups", "it must divide hidden_size");
  return groups;
}

/// The share of a batch that may run at once. Its first convolution then takes less memory than a
/// transformer layer will for the whole batch. A backward pass would hold all of a group's layers.
double group_share(bool needs_grad) { return needs_grad ? 0 : grad_enabled() ? 1.0 / 8 : 1.0 / 16; }

nn::SpanOptions spans_in(const Config& config, const std::string& stem,
                         const nn::SpanOptions& fallback) {
  const double probability = config.probability(stem + "_prob", fallback.probability);
  return {probability, config.integer(stem + "_length", fallback.span, probability > 0 ? 1 : 0),
          config.integer(stem + "_min_masks", fallback.least_spans, 0)};
}

}  // namespace

FeatureEncoder::Layer::Layer(Module* parent, std::string name, int64_t in, int64_t out,
                             int64_t taps, const nn::ConvLayerOptions& options, Norm norm)
    : Module(parent, std::move(name)), conv(this, "conv", in, out, taps, options) {
  // Both have the one name, and the default epsilon whatever the config says.
  if (norm == Norm::group) group_norm.emplace(this, "layer_norm", out, out);
  if (norm == Norm::layer) layer_norm.emplace(this, "layer_norm", out);
}

FeatureEncoder::FeatureEncoder(Module* parent, std::string name, const Config& config,
                               const Layout& layout)
    : Module(parent, std::move(name)),
      activation_(activation_in(config, "feat_extract_activation", "gelu")),
      shortest_(layout.least_frames) {
  const std::vector<int64_t> widths = config.integers("conv_dim", layout.widths);
  const std::vector<int64_t> taps = config.integers("conv_kernel", layout.taps);
  const std::vector<int64_t> strides = config.integers("conv_stride", layout.strides);
  if (widths.empty() || taps.size() != widths.size() || strides.size() != widths.size()) {
    config.reject("conv_dim", "it, conv_kernel and conv_stride must be lists of one length");
  }
  const std::string norm = config.text("feat_extract_norm", "group");
  if (norm != "group" && norm != "layer")
    config.reject("feat_extract_norm", "it must be group or layer");

  for (size_t i = widths.size(); i-- > 0;) {
    shortest_ = (shortest_ - 1) * strides[i] + taps[i];
    if (shortest_ > INT32_MAX) config.reject("conv_stride", "one frame would need 2^31 samples");
  }
  for (size_t i = 0; i < widths.size(); ++i) {
    const int64_t in = i == 0 ? 1 : widths[i - 1];
    const nn::ConvLayerOptions options{.stride = strides[i],
                                       .bias = config.flag("conv_bias", false),
                                       .weight_init = init::normal(root(2) / root(in * taps[i]))};
    const Layer::Norm first_only = i == 0 ? Layer::Norm::group : Layer::Norm::none;
    layers_.emplace_back(in, widths[i], taps[i], options,
                         norm == "layer" ? Layer::Norm::layer : first_only);
  }
}

int64_t FeatureEncoder::channels() const { return layers_[layers_.size() - 1].conv.weight.size(0); }

int64_t FeatureEncoder::frames(int64_t samples) const {
  for (const Layer& layer : layers_) samples = layer.conv.output_length(samples);
  return samples;
}

Tensor FeatureEncoder::encode(Tensor x, Lengths lengths) const {
  const LayerScope front_end;
  const CastTogether casts(weights_to_cast(*this));
  // NOLINTNEXTLINE(modernize-loop-convert): a range-for would nest a region for each convolution
  for (int64_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    x = layer.conv(x);
    for (int64_t& length : lengths) length = layer.conv.output_length(length);
    if (layer.group_norm) x = (*layer.group_norm)(x, lengths);
    if (layer.layer_norm) x = (*layer.layer_norm)(x);
    x = activation_(x);
  }
  return x;
}

Padded FeatureEncoder::operator()(const Tensor& audio, const Lengths& lengths) const {
  check_rank("the model's input", audio, 2, "audio of [batch, samples]");
  check_floating("the model's input", audio);
  if (audio.size(0) == 0) fail("the model's input has no rows");
  for (size_t row = 0; row < std::max<size_t>(lengths.size(), 1); ++row) {
    if (const int64_t length = lengths.empty() ? audio.size(1) : lengths[row]; length < shortest_) {
      fail("row ", row, " of the audio has ", length, " samples, but the model needs at least ",
           shortest_);
    }
  }
  const Lengths samples =
      checked_lengths("the model's input", lengths, audio.size(0), audio.size(1));
  const Tensor& weight = layers_[0].conv.weight;
  const Tensor rows = audio.to(weight.dtype()).to(weight.device());
  const bool needs_grad =
      grad_enabled() &&
      (rows.requires_grad() || std::ranges::any_of(parameters(), &Tensor::requires_grad));
  return run_in_groups(
      rows, samples, group_share(needs_grad) * std::reduce(samples.begin(), samples.end(), 0.0),
      [&](const Tensor& x, const Lengths& counts) { return encode(unsqueeze(x, 2), counts); },
      [&](int64_t count) { return frames(count); });
}

PositionalConv::PositionalConv(Module* parent, std::string name, const Config& config,
                               int64_t width, int64_t stride)
    : Module(parent, std::move(name)),
      taps_(config.integer("num_conv_pos_embeddings", 128)),
      groups_(positional_groups(config, width)),
      stride_(stride),
      bias_(this, "conv.bias", {width}, init::constant(0)),
      // One gain for each tap, which starts as the expected norm of that tap's directions.
      gain_(this, "conv.parametrizations.weight.original0", {1, 1, taps_},
            init::constant(2 * root(width / groups_) / root(taps_))),
      direction_(this, "conv.parametrizations.weight.original1", {width, width / groups_, taps_},
                 init::normal(2 / root(taps_ * width))),
      activation_(activation_in(config, "feat_extract_activation", "gelu")) {}

Tensor PositionalConv::operator()(const Tensor& x) const {
  const Tensor y = conv1d(x, weight_norm(direction_, gain_), bias_,
                          {.stride = stride_, .padding = taps_ / 2, .groups = groups_});
  return activation_(
      slice(y, 1, 0, x.size(1) / stride_));  // the padding may make one frame too many
}

FrameMasking::FrameMasking(nn::Module* owner, const Config& config, int64_t width)
    : owner_(*owner),
      enabled_(config.flag("apply_spec_augment", true)),
      time_(spans_in(config, "mask_time", {0.05, 10, 2})),
      channels_(spans_in(config, "mask_feature", {0, 10, 0})),
      embedding_(time_.probability > 0 || channels_.probability > 0
                     ? nn::Parameter(owner, "masked_spec_embed", {width}, init::uniform(0, 1))
                     : nn::Parameter()) {}

Tensor FrameMasking::operator()(Tensor x, const Lengths& lengths, Tensor time_mask) const {
  if (!enabled_) return x;
  if (!time_mask.defined() && owner_.is_training() && time_.probability > 0) {
    time_mask = nn::draw_span_mask(lengths, x.size(1), time_, x.device());
  }
  if (time_mask.defined()) {
    if (!embedding_.defined())
      fail("a time mask needs masked_spec_embed: set mask_time_prob above 0");
    if (time_mask.shape() != Shape{x.size(0), x.size(1)}) {
      fail("the time mask has shape ", time_mask.shape(), ", but the audio makes ", x.size(0),
           " rows of ", x.size(1), " frames");
    }
    x = where(unsqueeze(time_mask.to(DType::boolean).to(x.device()), 2), embedding_.to(x.dtype()),
              x);
  }
  if (owner_.is_training() && channels_.probability > 0) {
    const Tensor mask =
        nn::draw_span_mask(Lengths(x.size(0), x.size(2)), x.size(2), channels_, x.device());
    x = masked_fill(x, unsqueeze(mask, 1), 0);
  }
  return x;
}

}  // namespace encore::internal
