#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/io/audio/audio_clip.h>

namespace encore::io {

struct SpeechRow {
  std::string path;  ///< as written in the manifest
  std::optional<std::string> text{};
  int64_t line = 0;
  /// The manifest's; none for a clip that was named by itself.
  std::shared_ptr<const std::filesystem::path> folder{};
  /// The segment of the file, as in `AudioClip`.
  double offset = 0;
  std::optional<double> duration{};
  double rounding = 0;

  /// Looks for the clip: a relative path starts at `folder`, or else at `clips/` in it. A missing
  /// file is left for its reader to report.
  AudioClip clip() const;
  /// The same for a caller that reads whole files. A row with an offset is an error.
  std::filesystem::path file() const;
};

/// Reads a table (see `read_table`) of clips and, optionally, their transcripts, without touching
/// the clips. `columns` maps `path`, `text`, `offset`, `duration` or `end` to the name that this
/// file uses. An empty name leaves one of the last three unread, and for `offset` all three.
std::vector<SpeechRow> read_speech_manifest(const std::filesystem::path& manifest,
                                            const std::map<std::string, std::string>& columns = {},
                                            const std::string& encoding = {});

}  // namespace encore::io
