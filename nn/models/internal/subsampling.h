#pragma once

#include <memory>
#include <vector>

#include <encore/nn/conv.h>
#include <encore/nn/models/internal/conformer_settings.h>
#include <encore/ops/sequence.h>

namespace encore::internal {

/// The Conformer's front end: strided convolutions over time and frequency, and a projection.
class Subsampling : public nn::Module {
 public:
  Subsampling(Module* parent, std::string name, const ConformerSettings& settings);

  /// [batch, frames, mel bins] to [batch, fewer frames, width].
  Padded operator()(const Tensor& features, const Lengths& lengths) const;

  int64_t mel_bins() const { return mel_bins_; }
  int64_t frames(int64_t feature_frames) const;

 private:
  /// One stride over both axes: a full convolution, or a depthwise and a pointwise one.
  using Stage = std::vector<std::unique_ptr<nn::Conv2d>>;

  std::vector<Stage> make_stages(const ConformerSettings& settings);
  Tensor subsample(const Tensor& features, Lengths counts) const;

  int64_t mel_bins_;
  bool in_fp32_;
  Module layers_{this, "layers"};
  std::vector<Stage> stages_;
  nn::Linear projection_;
};

}  // namespace encore::internal
