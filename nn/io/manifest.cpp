#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/manifest.h>
#include <encore/nn/io/table.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;

fs::path find_clip(const fs::path& folder, const std::string& written) {
  std::error_code ignored;
  for (const char* place : {"", "clips"}) {
    fs::path file = folder / place / written;
    if (fs::exists(file, ignored)) return file;
  }
  const std::string portable = detail::replace_all(detail::strip(written), "\\", "/");
  return portable == written ? folder / written : find_clip(folder, portable);
}

}  // namespace

std::vector<SpeechRow> read_speech_manifest(const fs::path& manifest,
                                            const std::map<std::string, std::string>& columns) {
  const Column path{{"path", "audio", "audio_filepath", "file", "file_name"}, true};
  const Column text{{"text", "sentence", "transcript", "transcription"}, false};
  const fs::path folder = manifest.parent_path();
  std::vector<SpeechRow> rows;
  for (TableRow& row : read_table(manifest, {path, text}, columns)) {
    fs::path file = find_clip(folder, *row.cells[0]);
    rows.push_back({std::move(*row.cells[0]), std::move(file), std::move(row.cells[1]), row.line});
  }
  return rows;
}

}  // namespace encore::io
