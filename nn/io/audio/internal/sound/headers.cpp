#include <algorithm>

#include <encore/nn/internal/byte_reader.h>
#include <encore/nn/io/audio/internal/sound/headers.h>

namespace encore::io::detail {
namespace {

using internal::ByteReader;

/// Some writers count the header into the size of the samples, or leave it out of the file's.
constexpr int64_t slack_bytes = 128;
/// Sizes from here up stand for "unknown" in a plain WAV header; each program has its own.
constexpr int64_t least_placeholder = 0x7FFF0000;

std::string text_at(ByteReader& file, int64_t offset, int64_t most) {
  file.seek(std::min(offset, file.size()));
  return file.text(std::min(most, file.left()));
}

/// Whether a chunk, a tag or padding stands there, as opposed to more samples.
bool is_trailer(ByteReader& file, int64_t offset) {
  const std::string start = text_at(file, offset, 4096);
  const bool is_padding = start.find_first_not_of('\0') == std::string::npos;
  if (start.size() < 8 || start.starts_with("ID3") || start.starts_with("TAG")) return true;
  if (is_padding) return file.left() == 0;
  file.seek(offset + 4);
  return file.number(4) <= file.left() + 1 &&
         std::ranges::all_of(start.substr(0, 4), [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

std::string signature_of(const std::filesystem::path& path) {
  ByteReader file(path);
  for (int64_t offset = 0;;) {
    std::string start = text_at(file, offset, 12);
    if (start.size() < 12 || !start.starts_with("ID3")) return start;
    int64_t size = 0;
    for (const char digit : start.substr(6, 4)) size = size * 128 + (digit & 127);
    offset += 10 + size;
  }
}

WavData find_wav_data(const std::filesystem::path& path) {
  using Fit = WavData::Fit;
  ByteReader file(path);
  const std::string start = text_at(file, 0, 12);
  if (!start.ends_with("WAVE") || !(start.starts_with("RIFF") || start.starts_with("RF64")))
    return {};
  int64_t long_size = -1;
  while (file.left() >= 8) {
    const std::string name = file.text(4);
    int64_t size = file.number(4);
    const int64_t offset = file.position();
    if (name == "ds64" && file.left() >= 16) {
      file.skip(8);
      long_size = file.number(8);
    } else if (name == "data") {
      if (long_size >= 0) size = long_size;
      const bool is_unknown = size == 0 || (long_size < 0 && size >= least_placeholder);
      if (size > file.left())
        return {is_unknown || size - file.left() <= slack_bytes ? Fit::whole : Fit::shorter};
      if (!is_unknown && file.left() - size <= slack_bytes) return {};
      if (is_trailer(file, offset + size) || is_trailer(file, offset + size + size % 2)) return {};
      return {is_unknown ? Fit::unsized : Fit::longer, offset};
    }
    file.seek(std::min(offset + size + size % 2, file.size()));
  }
  return {};
}

}  // namespace encore::io::detail
