#pragma once

#include <optional>

#include <encore/nn/conv.h>
#include <encore/nn/list.h>
#include <encore/nn/models/internal/activations.h>
#include <encore/nn/norm.h>
#include <encore/nn/spec_augment.h>
#include <encore/ops/sequence.h>

// The parts that come before the transformer in models that read raw audio.

namespace encore::internal {

/// Strided convolutions from samples to frames.
class FeatureEncoder : public nn::Module {
 public:
  struct Layout {
    /// Of each layer, unless the config says.
    std::vector<int64_t> widths, taps, strides;
    /// What the rest of the model needs of a row.
    int64_t least_frames = 1;
  };
  FeatureEncoder(Module* parent, std::string name, const nn::Config& config, const Layout& layout);

  /// [batch, samples] to [batch, frames, channels]. Rows are cut to their lengths, and run alone or
  /// a few at a time, so the wide first layer never holds a large batch.
  Padded operator()(const Tensor& audio, const Lengths& lengths) const;

  int64_t channels() const;
  int64_t frames(int64_t samples) const;
  /// The samples that make the least frames.
  int64_t shortest_input() const { return shortest_; }

 private:
  struct Layer : Module {
    enum class Norm { none, group, layer };
    Layer(Module* parent, std::string name, int64_t in, int64_t out, int64_t taps,
          const nn::ConvLayerOptions& options, Norm norm);

    nn::Conv1d conv;
    std::optional<nn::GroupNorm> group_norm;
    std::optional<nn::LayerNorm> layer_norm;
  };

  Tensor encode(Tensor x, Lengths lengths) const;

  nn::List<Layer> layers_{this, "conv_layers"};
  Activation activation_;
  int64_t shortest_;
};

/// A wide, grouped, weight-normalised convolution that stands in for position embeddings.
class PositionalConv : public nn::Module {
 public:
  PositionalConv(Module* parent, std::string name, const nn::Config& config, int64_t width,
                 int64_t stride = 1);

  Tensor operator()(const Tensor& x) const;

 private:
  int64_t taps_, groups_, stride_;
  nn::Parameter bias_, gain_, direction_;
  Activation activation_;
};

/// SpecAugment on frames: stretches of time become a learned vector, and stretches of channels
/// zero.
class FrameMasking {
 public:
  /// The vector, if the config has one, is a parameter of `owner`.
  FrameMasking(nn::Module* owner, const nn::Config& config, int64_t width);

  /// `time_mask`, if defined, replaces the stretches of time that training would draw.
  Tensor operator()(Tensor x, const Lengths& lengths, Tensor time_mask) const;

 private:
  const nn::Module& owner_;
  bool enabled_;
  nn::SpanOptions time_, channels_;
  nn::Parameter embedding_;
};

}  // namespace encore::internal
