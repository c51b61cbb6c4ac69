#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

/// What a regular file's headers show, and libsndfile does not tell.
namespace encore::io::detail {

/// The first bytes after any ID3 tags.
std::string signature_of(const std::filesystem::path& path);

/// In bytes, up to the APE and ID3v1 tags at its end.
int64_t size_without_tags(const std::filesystem::path& path);

/// How a WAV or RF64 file's samples compare with the size in its header.
struct WavData {
  enum class Fit {
    whole,    ///< also for a file of another kind
    unsized,  ///< a program that streams, or was stopped, left a placeholder that is too small
    shorter,
    longer
  };
  Fit fit = Fit::whole;
  int64_t offset = 0;
};
WavData find_wav_data(const std::filesystem::path& path);

}  // namespace encore::io::detail
