#include <cmath>
#include <numeric>

#include <encore/nn/io/audio/audio.h>
#include <encore/nn/io/audio/internal/speech_files.h>
#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>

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

LogMel parakeet_log_mel(const Settings& settings, int64_t sample_rate) {
  const nn::Config config = nn::Config::parse(settings.values.dump(), settings.source);
  const bool has_preemphasis = settings.values.contains("preemphasis");  // null turns it off
  LogMelOptions options{.sample_rate = sample_rate,
                        .mel_bins = config.integer("feature_size", 80),
                        .fft_size = config.integer("n_fft", 512),
                        .window_size = config.integer("win_length", 400),
                        .hop = config.integer("hop_length", 160),
                        .preemphasis = config.number("preemphasis", has_preemphasis ? 0 : 0.97)};
  detail::read_further_log_mel(settings, options);
  return LogMel(std::move(options), settings.source);
}

}  // namespace

SpeechProcessor::SpeechProcessor(const std::filesystem::path& folder_or_nemo) {
  const std::filesystem::path path =
      detail::ModelFiles(folder_or_nemo).with(detail::file_groups::processor);
  if (detail::is_nemo(path)) {
    *this = SpeechProcessor(detail::NemoFile(path));
    return;
  }
  const Settings settings = extractor_settings(path);
  const auto require = [&](const char* key, const Json& supported) {
    const Json value = settings.get(key, supported);
    if (value == supported) return;
    fail(settings.source, ": ", key, " ", value.dump(), " is not implemented, only ",
         supported.dump(), "; use a model with Wav2Vec2's or Parakeet's own input");
  };
  const std::string older_class = settings.get("processor_class", std::string());
  if (Settings(path, "processor_config.json").get("processor_class", older_class) ==
      "Wav2Vec2ProcessorWithLM") {
    warn(message(settings.source,
                 ": the processor's language model is not used, so a transcript is the best token "
                 "of each frame"));
  }

  const double rate = settings.get("sampling_rate", 16'000.0);
  if (rate < 1 || rate > 1e9 || rate != std::floor(rate)) {
    fail(settings.source, ": sampling_rate must be a positive whole number of Hz, not ", rate);
  }
  sample_rate_ = static_cast<int64_t>(rate);

  const std::string kind = settings.get("feature_extractor_type", std::string());
  if (kind == "ParakeetFeatureExtractor" || (kind.empty() && detail::is_parakeet(path))) {
    log_mel_ = parakeet_log_mel(settings, sample_rate_);
    return;
  }
  require("feature_extractor_type", "Wav2Vec2FeatureExtractor");
  require("feature_size", 1);
  do_normalize_ = settings.get("do_normalize", true);
}

SpeechProcessor::SpeechProcessor(const detail::NemoFile& file)
    : log_mel_(file.log_mel()), sample_rate_(log_mel_->options().sample_rate) {}

void SpeechProcessor::normalize(std::span<float> samples) const {
  if (!do_normalize_ || samples.empty()) return;
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double scale = 1 / std::sqrt(squares / count + 1e-7);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * scale);
}

std::vector<float> SpeechProcessor::read(const AudioClip& clip) const {
  std::vector<float> samples = read_audio(clip, sample_rate_);
  normalize(samples);
  return samples;
}

Tensor SpeechProcessor::features(std::span<const float> samples, Device device) const {
  return log_mel_ ? (*log_mel_)(samples, device) : tensor(samples, device);
}

int64_t SpeechProcessor::samples_for(int64_t length) const {
  return log_mel_ ? log_mel_->samples_for(length) : length;
}

}  // namespace encore::io
