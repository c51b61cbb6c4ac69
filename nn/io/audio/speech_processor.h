#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include <encore/nn/io/audio/audio_clip.h>
#include <encore/nn/io/audio/log_mel.h>

namespace encore::io {
namespace detail {
class NemoFile;
}

/// Prepares waveforms for a model, as transformers' `Wav2Vec2FeatureExtractor` or
/// `ParakeetFeatureExtractor` does, or NeMo's `AudioToMelSpectrogramPreprocessor`.
class SpeechProcessor {
 public:
  /// A folder's settings are nested in `processor_config.json`, or else are in
  /// `preprocessor_config.json`. What is absent takes transformers' or NeMo's defaults.
  explicit SpeechProcessor(const std::filesystem::path& folder_or_nemo);

  int64_t sample_rate() const { return sample_rate_; }
  /// Gives one unpadded clip zero mean and unit variance, if the model has `do_normalize`.
  void normalize(std::span<float> samples) const;
  /// `read_audio` at the model's rate, then `normalize`.
  std::vector<float> read(const AudioClip& clip) const;

  /// One row of `ModelInput::values`, from a clip as `read` gives it: [samples], or log-mel
  /// [frames, bins].
  Tensor features(std::span<const float> samples, Device device = default_device()) const;
  /// The fewest samples whose features have that length.
  int64_t samples_for(int64_t length) const;
  /// The length of the features of that many samples.
  int64_t length_of(int64_t samples) const {
    return log_mel_ ? log_mel_->frames(samples) : samples;
  }

 private:
  friend class Transcriber;
  explicit SpeechProcessor(const detail::NemoFile& file);

  std::optional<LogMel> log_mel_;
  int64_t sample_rate_ = 0;
  bool do_normalize_ = false;
};

}  // namespace encore::io
