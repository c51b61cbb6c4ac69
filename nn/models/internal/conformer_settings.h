#pragma once

#include <mutex>
#include <string>
#include <vector>

#include <encore/nn/linear.h>
#include <encore/nn/models/internal/activations.h>
#include <encore/nn/models/internal/checks.h>

namespace encore::internal {

/// A Conformer's config, checked. The defaults are those of transformers' Parakeet.
struct ConformerSettings {
  explicit ConformerSettings(nn::Config from);

  /// Under a head, the encoder's keys are in `encoder_config`; an override may leave that out.
  std::string key(const std::string& name) const;

  nn::Config config;
  int64_t width = config.integer(key("hidden_size"), 1024);
  int64_t heads = config.integer(key("num_attention_heads"), 8);
  int64_t layers = layer_count_in(config, key("num_hidden_layers"), 24);
  int64_t inner_width = config.integer(key("intermediate_size"), 4096);
  int64_t conv_taps = config.integer(key("conv_kernel_size"), 9);
  bool conv_bias = config.flag(key("convolution_bias"), true);
  std::string conv_norm = config.text(key("conv_norm"), "batch_norm");
  Activation activation = activation_in(config, key("hidden_act"), "silu");
  bool scale_input = config.flag(key("scale_input"), true);
  nn::Init init = nn::init::normal(config.number(key("initializer_range"), 0.02));
  nn::LinearOptions linear{config.flag(key("attention_bias"), true), init, nn::init::constant(0)};

  double dropout = config.probability(key("dropout"), 0.1);
  double position_dropout = config.probability(key("dropout_positions"), 0);
  double activation_dropout = config.probability(key("activation_dropout"), 0.1);
  double attention_dropout = config.probability(key("attention_dropout"), 0.1);
  /// NeMo drops out each residual branch, and transformers does not.
  double residual_dropout = config.probability(key("residual_dropout"), 0);
  double layerdrop = config.probability(key("layerdrop"), 0.1);

  std::string subsampling = config.text(key("subsampling"), "dw_striding");
  int64_t mel_bins = config.integer(key("num_mel_bins"), 80);
  int64_t subsampling_factor = config.integer(key("subsampling_factor"), 8, 2);
  int64_t subsampling_channels = config.integer(key("subsampling_conv_channels"), 256);
  int64_t subsampling_taps = config.integer(key("subsampling_conv_kernel_size"), 3);
  int64_t subsampling_stride = config.integer(key("subsampling_conv_stride"), 2);
  bool fp32_subsampling =
      config.flag("fp32_subsampling", config.flag(key("fp32_subsampling"), true));
};

/// The settings of a `.nemo` file that only training would read, and that are not implemented.
class IgnoredInTraining {
 public:
  explicit IgnoredInTraining(const ConformerSettings& settings)
      : keys_(settings.config.texts(settings.key("ignored_in_training"))) {}
  void warn_once() const;

 private:
  std::vector<std::string> keys_;
  mutable std::once_flag warned_;
};

}  // namespace encore::internal
