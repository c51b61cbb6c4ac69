#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <encore/nn/io/tables/manifest.h>
#include <encore/nn/io/tables/table.h>

namespace encore::io::detail {

/// A table's file, read once, since it may be a pipe, for a caller that must look at its columns
/// before it knows which to read.
struct TableText {
  /// An empty path gives an empty text.
  explicit TableText(std::filesystem::path file, const std::string& encoding = {});

  /// Whether the header, or the first JSON row, has one of these names.
  bool has_column(const std::vector<std::string>& names) const;
  /// As `read_table`.
  std::vector<TableRow> rows(std::vector<Column> wanted,
                             const std::map<std::string, std::string>& columns) const;

  std::filesystem::path path;
  std::string text;
};

/// The usual columns of a table of texts, and of a manifest.
inline Column text_column() {
  return {.names = {"text", "sentence"}, .required = true, .is_prose = true};
}
inline Column pair_column() { return {.names = {"text_pair"}, .is_prose = true}; }
inline Column transcript_column() { return {{"text", "sentence", "transcript", "transcription"}}; }
/// A question and its context, in the places of a text and its pair.
inline std::vector<Column> question_columns() {
  return {{.names = {"text", "question"}, .required = true, .is_prose = true},
          {.names = {"text_pair", "context"}, .required = true, .is_prose = true}};
}

/// As `read_speech_manifest`, with the column `wanted` in the place of the transcript.
std::vector<SpeechRow> clip_rows(const TableText& manifest, const Column& wanted,
                                 const std::map<std::string, std::string>& columns);

}  // namespace encore::io::detail
