#pragma once

#include <encore/nn/models/speech_tasks.h>

// Wav2Vec2 (Baevski et al., 2020), in its base and large layouts, with transformers' config keys
// and weight names. Load one with `load_model`, or construct it for random weights.

namespace encore::nn {

class Wav2Vec2Model : public WaveformEncoder {
 public:
  Wav2Vec2Model(Module* parent, std::string name, const Config& config);
  explicit Wav2Vec2Model(const Config& config) : Wav2Vec2Model(nullptr, "", config) {}
  ~Wav2Vec2Model() override;

  ModelOutput operator()(const ModelInput& input) const override;
  int64_t shortest_input() const override;
  int64_t width() const override;
  int64_t layer_count() const override;
  int64_t frames(int64_t samples) const override;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

using Wav2Vec2ForCTC = WaveformForCTC<Wav2Vec2Model>;
using Wav2Vec2ForSequenceClassification = WaveformForSequenceClassification<Wav2Vec2Model>;

}  // namespace encore::nn
