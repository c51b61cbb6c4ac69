#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/speech_heads.h>
#include <encore/nn/models/sew_d.h>
#include <encore/nn/models/wav2vec2.h>
#include <encore/ops/creation.h>

namespace encore::nn {

using namespace internal;

namespace {

/// An encoder's name under a head, and what a CTC head's loss does unless the config says.
struct Usual {
  const char* prefix;
  Reduction ctc_reduction;
};

template <class Encoder>
constexpr Usual usual = std::is_same_v<Encoder, SewDModel> ? Usual{"sew_d", Reduction::mean}
                                                           : Usual{"wav2vec2", Reduction::sum};

}  // namespace

ModelInput WaveformEncoder::random_input(int64_t batch, int64_t length, int64_t) const {
  check_row_length(length, "samples", shortest_input());
  return {.values = randn({batch, length}, DType::f32, device())};
}

template <class Encoder>
WaveformForCTC<Encoder>::WaveformForCTC(const Config& config)
    : Model(nullptr, "", config),
      encoder(this, usual<Encoder>.prefix, config),
      head_(
          std::make_unique<CtcHead>(this, config, encoder.width(), usual<Encoder>.ctc_reduction)) {}

template <class Encoder>
WaveformForCTC<Encoder>::~WaveformForCTC() = default;

template <class Encoder>
ModelOutput WaveformForCTC<Encoder>::operator()(const ModelInput& input) const {
  return (*head_)(encoder(input), input);
}

template <class Encoder>
ModelInput WaveformForCTC<Encoder>::random_input(int64_t batch, int64_t length,
                                                 int64_t target_length) const {
  ModelInput input = encoder.random_input(batch, length, 0);
  input.targets = head_->objective().random_targets(batch, encoder.frames(length), target_length);
  return input;
}

template <class Encoder>
WaveformForSequenceClassification<Encoder>::WaveformForSequenceClassification(const Config& config)
    : Model(nullptr, "", config),
      encoder(this, usual<Encoder>.prefix, config),
      head_(std::make_unique<UtteranceClassifier>(this, config, encoder.width(),
                                                  encoder.layer_count())) {}

template <class Encoder>
WaveformForSequenceClassification<Encoder>::~WaveformForSequenceClassification() = default;

template <class Encoder>
ModelOutput WaveformForSequenceClassification<Encoder>::operator()(const ModelInput& input) const {
  ModelInput asked = input;
  asked.output_hidden_states = input.output_hidden_states || head_->mixes_layers();
  return (*head_)(encoder(asked), input, encoder.squeeze());
}

template <class Encoder>
ModelInput WaveformForSequenceClassification<Encoder>::random_input(int64_t batch, int64_t length,
                                                                    int64_t) const {
  ModelInput input = encoder.random_input(batch, length, 0);
  input.labels = head_->random_labels(batch);
  return input;
}

template class WaveformForCTC<Wav2Vec2Model>;
template class WaveformForCTC<SewDModel>;
template class WaveformForSequenceClassification<Wav2Vec2Model>;
template class WaveformForSequenceClassification<SewDModel>;

}  // namespace encore::nn
