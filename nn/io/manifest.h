#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace encore::io {

struct SpeechRow {
  std::string path;            ///< as written in the manifest
  std::filesystem::path file;  ///< where to read it; a missing file is left for the reader to find
  std::optional<std::string> text;
  int64_t line = 0;
};

/// Reads a table (see `read_table`) of clips and, optionally, their transcripts. Relative paths
/// start at the manifest's folder, or else at `clips/` in it. `columns` maps `path` or `text` to
/// the name that this file uses.
std::vector<SpeechRow> read_speech_manifest(const std::filesystem::path& manifest,
                                            const std::map<std::string, std::string>& columns = {});

}  // namespace encore::io
