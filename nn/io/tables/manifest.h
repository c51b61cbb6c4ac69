#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace encore::io {

struct SpeechRow {
  std::string path;  ///< as written in the manifest
  std::optional<std::string> text{};
  int64_t line = 0;
  /// The manifest's; none for a clip that was named by itself.
  std::shared_ptr<const std::filesystem::path> folder{};

  /// Looks for the clip: a relative path starts at `folder`, or else at `clips/` in it. A missing
  /// file is left for its reader to report.
  std::filesystem::path file() const;
};

/// Reads a table (see `read_table`) of clips and, optionally, their transcripts, without touching
/// the clips. `columns` maps `path` or `text` to the name that this file uses.
std::vector<SpeechRow> read_speech_manifest(const std::filesystem::path& manifest,
                                            const std::map<std::string, std::string>& columns = {},
                                            const std::string& encoding = {});

}  // namespace encore::io
