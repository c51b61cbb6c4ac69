#pragma once

#include <concepts>
#include <filesystem>
#include <optional>
#include <utility>

namespace encore::io {

/// An audio file, or a segment of one. A path converts to the clip that is all of its file.
struct AudioClip {
  AudioClip() = default;
  template <std::convertible_to<std::filesystem::path> Path>
  AudioClip(Path path, double start = 0, std::optional<double> seconds = {})
      : file(std::move(path)), offset(start), duration(seconds) {}

  std::filesystem::path file;
  /// In seconds. Without a duration, the clip runs to the end of the file.
  double offset = 0;
  std::optional<double> duration;
  /// How far `duration` may have been rounded, in seconds. If the file ends within this much after
  /// the segment, the clip runs to the end of the file.
  double rounding = 0;
};

}  // namespace encore::io
