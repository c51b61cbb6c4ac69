#include <algorithm>
#include <charconv>
#include <cmath>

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

using Cell = std::optional<std::string>;

std::vector<Column> time_columns() {
  return {{{"offset", "start", "start_time", "begin", "begin_time"}},
          {{"duration"}},
          {{"end", "end_time", "stop", "stop_time"}}};
}

/// `62.5`, `62,5` or `0:01:02.5`. None for an empty cell.
std::optional<double> seconds_in(const Cell& cell, const char* column) {
  const std::string text = detail::replace_all(detail::strip(cell.value_or("")), ",", ".");
  if (text.empty()) return std::nullopt;
  const char* const last = text.data() + text.size();
  double seconds = 0;
  for (const char* at = text.data();; ++at) {
    double part = 0;
    const auto [end, error] = std::from_chars(at, last, part);
    seconds = 60 * seconds + part;
    if (error != std::errc() || !std::isfinite(seconds) || (end != last && *end != ':')) {
      fail("the ", column, " \"", *cell, "\" is not a time: write seconds, such as 62.5, or leave ",
           "that column unread with `columns[\"", column, R"("] = ""`)");
    }
    at = end;
    if (at == last) return seconds;
  }
}

/// Half of the last digit's place.
double rounding_of(std::string_view number) {
  const size_t mark = number.find_last_of(".,");
  const size_t decimals = mark == std::string_view::npos ? 0 : number.size() - mark - 1;
  return 0.5 * std::pow(0.1, static_cast<double>(decimals));
}

void set_segment(SpeechRow& row, const Cell& offset, const Cell& duration, const Cell& end) {
  constexpr double usual_rounding = 0.01;
  const std::optional<double> start = seconds_in(offset, "offset"), stop = seconds_in(end, "end");
  row.offset = start.value_or(0);
  if (row.offset < 0) fail("the offset ", *offset, " is negative; correct it");
  // NeMo's duration of 0 and Kaldi's end of -1 stand for the rest of the file.
  if (const auto length = seconds_in(duration, "duration"); length > 0) row.duration = length;
  if (stop && *stop != -1) {
    const double length = *stop - row.offset;
    if (length <= 0)
      fail("the segment ends at ", *end, ", which is not after its start; correct it");
    if (row.duration &&
        std::abs(*row.duration - length) > rounding_of(*duration) + 2 * usual_rounding) {
      fail("the duration ", *duration, " is not the time from the start to the end: correct it, ",
           R"(or leave it unread with `columns["duration"] = ""`)");
    }
    row.duration = length;
  }
  // Most manifests list whole files, with their lengths rounded.
  if (row.offset > 0 || !row.duration) return;
  row.rounding = start || stop ? usual_rounding : std::max(usual_rounding, rounding_of(*duration));
}

}  // namespace

AudioClip SpeechRow::clip() const {
  AudioClip found(folder ? find_clip(*folder, path) : fs::path(path), offset, duration);
  found.rounding = rounding;
  return found;
}

fs::path SpeechRow::file() const {
  if (offset > 0) fail("line ", line, " is a segment of ", path, ": read `clip()`, not `file()`");
  return clip().file;
}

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
  std::vector<Column> all{path, wanted};
  std::map<std::string, std::string> renamed = columns;
  const auto is_unread = [&](const std::string& name) {
    return columns.contains(name) && columns.at(name).empty();
  };
  for (Column& time : time_columns()) {
    if (is_unread("offset") || is_unread(time.names[0])) {
      renamed.erase(time.names[0]);
      time.names.clear();
    }
    all.push_back(std::move(time));
  }
  std::vector<TableRow> listed = manifest.rows(std::move(all), renamed);
  std::vector<SpeechRow> rows;
  rows.reserve(listed.size());
  for (TableRow& row : listed) {
    auto cells = std::move(row.cells);
    rows.push_back({std::move(*cells[0]), std::move(cells[1]), row.line, folder});
    try {
      set_segment(rows.back(), cells[2], cells[3], cells[4]);
    } catch (const Error& error) {
      fail(manifest.path.string(), ", line ", row.line, ": ", error.what());
    }
  }
  return rows;
}

}  // namespace encore::io
