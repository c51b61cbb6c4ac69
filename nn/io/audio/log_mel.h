#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <encore/core/tensor.h>

namespace encore::io {

/// The defaults are those of transformers' `ParakeetFeatureExtractor`. Sizes count samples.
struct LogMelOptions {
  /// To zero mean and unit deviation over a clip: each bin alone, or all together.
  enum class Normalize { none, per_feature, all_features };

  int64_t sample_rate = 16'000;
  int64_t mel_bins = 80;
  int64_t fft_size = 512;
  int64_t window_size = 400;
  int64_t hop = 160;
  double preemphasis = 0.97;
  double lowest_hz = 0;
  /// Zero stands for half the sample rate.
  double highest_hz = 0;
  /// The exponent of the spectrum's magnitudes.
  double power = 2;
  /// Keeps the logarithm finite. It is added, or else is a floor.
  double log_guard = 0x1p-24;
  bool guard_is_floor = false;
  Normalize normalize = Normalize::per_feature;
  /// [window_size], in place of a symmetric Hann window.
  std::vector<float> window{};
  /// [mel_bins, fft_size / 2 + 1], in place of Slaney's filters.
  std::vector<float> filters{};
};

/// Log-mel features. Frame `t` is centred on sample `t * hop`, with zeros beyond the clip's ends.
/// There is no dither, and the work is done on the host in double precision.
class LogMel {
 public:
  /// `source` names the options in errors.
  explicit LogMel(LogMelOptions options = {}, const std::string& source = "log-mel features");

  /// [frames, mel_bins] in f32, for one unpadded clip. A clip too short for a frame is an error.
  Tensor operator()(std::span<const float> samples, Device device = default_device()) const;

  int64_t frames(int64_t samples) const;
  /// The fewest samples that give so many frames.
  int64_t samples_for(int64_t frames) const;
  /// With the window and the filters filled in.
  const LogMelOptions& options() const { return options_; }

 private:
  LogMelOptions options_;
};

}  // namespace encore::io
