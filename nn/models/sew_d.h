#pragma once

#include <encore/nn/models/speech_tasks.h>

// SEW-D (Wu et al., 2021): DeBERTa-v2's encoder on frames of audio, squeezed in time. It has
// transformers' config keys and weight names.

namespace encore::nn {

class SewDModel : public WaveformEncoder {
 public:
  SewDModel(Module* parent, std::string name, const Config& config);
  explicit SewDModel(const Config& config) : SewDModel(nullptr, "", config) {}
  ~SewDModel() override;

  ModelOutput operator()(const ModelInput& input) const override;
  int64_t shortest_input() const override;
  int64_t width() const override;
  int64_t layer_count() const override;
  int64_t frames(int64_t samples) const override;
  int64_t squeeze() const override;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

using SewDForCTC = WaveformForCTC<SewDModel>;
using SewDForSequenceClassification = WaveformForSequenceClassification<SewDModel>;

}  // namespace encore::nn
