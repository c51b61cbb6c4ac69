#include <encore/core/error.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/table_text.h>
#include <encore/nn/io/tables/manifest.h>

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

fs::path SpeechRow::file() const { return folder ? find_clip(*folder, path) : fs::path(path); }

std::vector<SpeechRow> read_speech_manifest(const fs::path& manifest,
                                            const std::map<std::string, std::string>& columns,
                                            const std::string& encoding) {
  return detail::clip_rows(detail::TableText(manifest, encoding), detail::transcript_column(),
                           columns);
}

std::vector<SpeechRow> detail::clip_rows(const TableText& manifest, const Column& wanted,
                                         const std::map<std::string, std::string>& columns) {
  const Column path{{"path", "audio", "audio_filepath", "file", "file_name", "filename",
                     "audio_path", "wav_filename"},
                    true};
  const auto folder = std::make_shared<const fs::path>(manifest.path.parent_path());
  std::vector<TableRow> listed = manifest.rows({path, wanted, {{"offset"}}}, columns);
  std::vector<SpeechRow> rows;
  rows.reserve(listed.size());
  for (TableRow& row : listed) {
    auto cells = std::move(row.cells);
    if (cells[2].value_or("").find_first_not_of("0.,") != std::string::npos) {
      fail(manifest.path.string(), ", line ", row.line,
           " has an offset, but only whole files are read: ",
           "cut each segment into a file of its own, or if the files are the segments, remove it");
    }
    rows.push_back({std::move(*cells[0]), std::move(cells[1]), row.line, folder});
  }
  return rows;
}

}  // namespace encore::io
