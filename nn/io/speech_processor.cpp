#include <cmath>
#include <numeric>

#include <encore/nn/io/audio.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/speech_processor.h>

namespace encore::io {
namespace {

using detail::Json;
using detail::Settings;

Settings extractor_settings(const std::filesystem::path& folder) {
  Settings processor(folder, "processor_config.json");
  for (const char* key : {"feature_extractor", "audio_processor"}) {
    if (processor.values[key].is_null()) continue;
    processor.values = processor.get(key, Json::object());
    return processor;
  }
  return {folder, "preprocessor_config.json"};
}

}  // namespace

SpeechProcessor::SpeechProcessor(const std::filesystem::path& model_folder) {
  const Settings settings = extractor_settings(model_folder);
  const auto require = [&](const char* key, const Json& supported) {
    const Json value = settings.get(key, supported);
    if (value == supported) return;
    fail(settings.source, ": ", key, " ", value.dump(), " is not implemented, only ",
         supported.dump(), "; use a model that takes raw waveforms");
  };
  require("feature_extractor_type", "Wav2Vec2FeatureExtractor");
  require("feature_size", 1);
  require("padding_side", "right");
  require("padding_value", 0);

  const double rate = settings.get("sampling_rate", 16'000.0);
  if (rate < 1 || rate > 1e9 || rate != std::floor(rate)) {
    fail(settings.source, ": sampling_rate must be a positive whole number of Hz, not ", rate);
  }
  sample_rate_ = static_cast<int64_t>(rate);
  do_normalize_ = settings.get("do_normalize", true);
}

void SpeechProcessor::normalize(std::span<float> samples) const {
  if (!do_normalize_ || samples.empty()) return;
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double scale = 1 / std::sqrt(squares / count + 1e-7);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * scale);
}

std::vector<float> SpeechProcessor::read(const std::filesystem::path& audio_file) const {
  std::vector<float> samples = read_audio(audio_file, sample_rate_);
  normalize(samples);
  return samples;
}

}  // namespace encore::io
