#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/io/text/ctc_vocabulary.h>
#include <encore/nn/models/load.h>

namespace encore::io {

/// Speech to text with a CTC model, from a folder or a `.nemo` file, by taking each frame's best
/// token.
class Transcriber {
 public:
  /// In seconds.
  static constexpr double usual_window = 40;

  explicit Transcriber(const std::filesystem::path& folder_or_nemo, nn::LoadOptions options = {});

  /// A clip of any length, in flat memory. One that is longer than `window` seconds runs in windows
  /// of that length, each normalised by itself, whose outer tenths serve only as context.
  std::string transcribe(const AudioClip& audio, double window = usual_window) const;

  /// A clip's samples, mono, at the model's rate and normalised. Too short a clip is an error.
  std::vector<float> read(const AudioClip& audio) const;
  /// The same, but none if the clip is longer than `seconds`.
  std::optional<std::vector<float>> read_at_most(const AudioClip& audio, double seconds) const;

  /// Runs clips, as `read` gives them, in one batch. Each gets the text that it would get alone.
  std::vector<std::string> operator()(const std::vector<std::vector<float>>& clips) const;

  const nn::Model& model() const { return *model_; }
  const SpeechProcessor& processor() const { return processor_; }

 private:
  /// `nemo` is null for a folder. It lets the three parts share one reading of the archive.
  Transcriber(const std::filesystem::path& folder, const std::unique_ptr<detail::NemoFile>& nemo,
              const nn::LoadOptions& options);

  int64_t samples_in(double seconds) const;

  std::unique_ptr<nn::Model> model_;
  SpeechProcessor processor_;
  CtcVocabulary vocabulary_;
};

}  // namespace encore::io
