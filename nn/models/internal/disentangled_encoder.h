#pragma once

#include <memory>
#include <optional>

#include <encore/nn/list.h>
#include <encore/nn/models/internal/disentangled_settings.h>
#include <encore/nn/models/model.h>
#include <encore/nn/norm.h>

namespace encore::internal {

/// The transformer of DeBERTa (He et al., 2021), in all its versions, and of SEW-D.
class DisentangledEncoder : public nn::Module {
 public:
  DisentangledEncoder(Module* parent, std::string name, const DisentangledSettings& settings);
  ~DisentangledEncoder() override;

  /// `x` is [batch, time, width], with a length for each row.
  nn::ModelOutput operator()(Tensor x, const Lengths& lengths, const nn::ModelInput& asked) const;

 private:
  struct Layer;
  struct Convolution;

  nn::List<Layer> layers_;
  PositionBuckets buckets_;
  bool reads_positions_;
  nn::Parameter positions_;
  std::optional<nn::LayerNorm> position_norm_;
  std::unique_ptr<Convolution> convolution_;
};

}  // namespace encore::internal
