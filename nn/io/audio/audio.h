#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include <encore/nn/io/audio/audio_clip.h>

namespace encore::io {

/// Reads WAV, FLAC, Ogg, MP3 or anything else that libsndfile knows, a part at a time, as mono at
/// `sample_rate`. Channels are averaged, and full scale is 1. A file without samples is an error.
/// A segment gives the samples that it would give as a file of its own.
class AudioReader {
 public:
  /// What happens at the end of a file that decodes, but is plainly not the whole recording, or
  /// that ends before its segment does. `fail` lets a segment from 0 be longer than its file.
  enum class Incomplete { warn, fail };

  AudioReader(const AudioClip& clip, int64_t sample_rate, Incomplete incomplete = Incomplete::warn);
  ~AudioReader();
  AudioReader(const AudioReader&) = delete;
  AudioReader& operator=(const AudioReader&) = delete;

  /// The next `count` samples; fewer only at the end.
  std::vector<float> read(int64_t count);

 private:
  struct Stream;
  std::unique_ptr<Stream> stream_;
};

/// The whole of a clip.
std::vector<float> read_audio(const AudioClip& clip, int64_t sample_rate);

/// Band-limited resampling without delay. The result has `samples.size() * to / from` samples,
/// rounded. Rates are in Hz, from 1,000 to 768,000.
std::vector<float> resample(std::span<const float> samples, int64_t from, int64_t to);

}  // namespace encore::io
