#pragma once

#include <memory>

#include <encore/nn/models/model.h>

// The heads of the encoders that read raw audio. `Encoder` is `Wav2Vec2Model` or `SewDModel`, and
// their headers name each pairing, as in `Wav2Vec2ForCTC`.

namespace encore::internal {
class CtcHead;
class UtteranceClassifier;
}  // namespace encore::internal

namespace encore::nn {

/// A bare encoder of [batch, samples].
class WaveformEncoder : public Model {
 public:
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  Head head() const override { return Head::none; }

  virtual int64_t width() const = 0;
  virtual int64_t layer_count() const = 0;
  /// How many frames make one position of `hidden_states` and `attentions`.
  virtual int64_t squeeze() const { return 1; }

 protected:
  using Model::Model;
};

template <class Encoder>
class WaveformForCTC : public Model {
 public:
  explicit WaveformForCTC(const Config& config);
  ~WaveformForCTC() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return encoder.shortest_input(); }
  int64_t frames(int64_t samples) const override { return encoder.frames(samples); }
  Head head() const override { return Head::ctc; }

  Encoder encoder;

 private:
  std::unique_ptr<internal::CtcHead> head_;
};

template <class Encoder>
class WaveformForSequenceClassification : public Model {
 public:
  explicit WaveformForSequenceClassification(const Config& config);
  ~WaveformForSequenceClassification() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return encoder.shortest_input(); }
  int64_t frames(int64_t samples) const override { return encoder.frames(samples); }
  Head head() const override { return Head::classification; }

  Encoder encoder;

 private:
  std::unique_ptr<internal::UtteranceClassifier> head_;
};

}  // namespace encore::nn
