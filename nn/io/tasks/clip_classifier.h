#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/io/tasks/predictor.h>

namespace encore::io {

/// Gives a clip of speech a class, with a Wav2Vec2 or a SEW-D that has a classification head.
class ClipClassifier {
 public:
  explicit ClipClassifier(const std::filesystem::path& folder, nn::LoadOptions options = {});

  /// A clip's samples, mono, at the model's rate and normalised. Too short a clip is an error.
  std::vector<float> read(const AudioClip& audio) const;
  /// Runs clips, as `read` gives them, in one batch. Each gets what it would get alone.
  std::vector<Prediction> operator()(const std::vector<std::vector<float>>& clips) const;

  const nn::Model& model() const { return *model_; }

 private:
  SpeechProcessor processor_;
  std::unique_ptr<nn::Model> model_;
};

}  // namespace encore::io
