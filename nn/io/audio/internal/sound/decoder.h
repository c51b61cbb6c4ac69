#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include <encore/nn/io/audio/audio_clip.h>

namespace encore::io::detail {

/// An audio file's samples, at its own rate and with its channels interleaved.
class SoundDecoder {
 public:
  virtual ~SoundDecoder() = default;

  /// Returns how many whole frames it wrote; none only at the end.
  virtual int64_t read(std::span<float> samples) = 0;
  /// Before the first `read`: goes to a frame. Returns false, and stays at the start, if it cannot.
  virtual bool seek(int64_t frame) = 0;
  /// At the end: why the frames that were read are not the whole recording, with the remedy, as the
  /// rest of a sentence about the file. Empty if they are.
  virtual std::string shortfall() const = 0;

  int64_t sample_rate = 0, channels = 1;
};

inline constexpr const char* cut_short =
    " is damaged or cut short: copy it again, or keep what is there by converting it with ffmpeg";

/// By the file's content, whatever its name.
std::unique_ptr<SoundDecoder> open_sound(const std::filesystem::path& path);

/// In seconds. Decoders differ by this much on the length of a compressed file.
inline constexpr double length_tolerance = 0.1;

/// The part of `whole` that `clip` names. With `must_fit`, a file that ends before its segment does
/// has a shortfall.
std::unique_ptr<SoundDecoder> segment_of(std::unique_ptr<SoundDecoder> whole, const AudioClip& clip,
                                         bool must_fit);

/// Null if it finds no MPEG audio. libsndfile would stop at the length that it guesses from the
/// first frame, and so lose the end of a file that has a variable bit rate and no Xing header.
std::unique_ptr<SoundDecoder> open_mp3(const std::filesystem::path& path);

}  // namespace encore::io::detail
