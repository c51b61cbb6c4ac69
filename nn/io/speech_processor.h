#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace encore::io {

/// Prepares waveforms for a model, as transformers' `Wav2Vec2FeatureExtractor` does.
class SpeechProcessor {
 public:
  /// Reads the settings nested in `processor_config.json`, or else `preprocessor_config.json`.
  /// What is absent takes transformers' defaults.
  explicit SpeechProcessor(const std::filesystem::path& model_folder);

  int64_t sample_rate() const { return sample_rate_; }
  /// Gives one unpadded clip zero mean and unit variance, if the model has `do_normalize`.
  void normalize(std::span<float> samples) const;
  /// `read_audio` at the model's rate, then `normalize`.
  std::vector<float> read(const std::filesystem::path& audio_file) const;

 private:
  int64_t sample_rate_;
  bool do_normalize_;
};

}  // namespace encore::io
