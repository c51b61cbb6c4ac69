#pragma once

#include <memory>

#include <encore/nn/models/model.h>

// Wav2Vec2 (Baevski et al., 2020), in its base and large layouts, with transformers' config keys
// and weight names. Load one with `load_model`, or construct it for random weights.

namespace encore::internal {
class CtcHead;
class UtteranceClassifier;
}  // namespace encore::internal

namespace encore::nn {

/// The bare encoder.
class Wav2Vec2Model : public Model {
 public:
  Wav2Vec2Model(Module* parent, std::string name, const Config& config);
  explicit Wav2Vec2Model(const Config& config) : Wav2Vec2Model(nullptr, "", config) {}
  ~Wav2Vec2Model() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override;
  Head head() const override { return Head::none; }

  int64_t width() const;
  int64_t layer_count() const;
  /// How many frames this many samples make.
  int64_t frames(int64_t samples) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

class Wav2Vec2ForCTC : public Model {
 public:
  explicit Wav2Vec2ForCTC(const Config& config);
  ~Wav2Vec2ForCTC() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return wav2vec2.shortest_input(); }
  Head head() const override { return Head::ctc; }

  Wav2Vec2Model wav2vec2;

 private:
  std::unique_ptr<internal::CtcHead> head_;
};

class Wav2Vec2ForSequenceClassification : public Model {
 public:
  explicit Wav2Vec2ForSequenceClassification(const Config& config);
  ~Wav2Vec2ForSequenceClassification() override;

  ModelOutput operator()(const ModelInput& input) const override;
  ModelInput random_input(int64_t batch, int64_t length, int64_t target_length) const override;
  int64_t shortest_input() const override { return wav2vec2.shortest_input(); }
  Head head() const override { return Head::classification; }

  Wav2Vec2Model wav2vec2;

 private:
  std::unique_ptr<internal::UtteranceClassifier> head_;
};

}  // namespace encore::nn
