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

/// An APE tag need have no header, so it is found by its footer, which an ID3v1 tag may follow.
int64_t start_of_tags(ByteReader& file) {
  constexpr int64_t id3_bytes = 128, footer_bytes = 32, has_header = int64_t{1} << 31;
  int64_t end = file.size();
  if (end >= id3_bytes && text_at(file, end - id3_bytes, 3) == "TAG") end -= id3_bytes;
  if (end < footer_bytes || text_at(file, end - footer_bytes, 8) != "APETAGEX") return end;
  file.skip(4);  // the version
  const int64_t size = file.number(4);
  file.skip(4);  // the count of items
  const int64_t start = end - size - ((file.number(4) & has_header) != 0 ? footer_bytes : 0);
  return start >= 0 ? start : end;
}

/// Whether a chunk or a tag stands there, or padding of up to `most_padding` bytes, as opposed to
/// more samples. With `may_be_cut`, a chunk's name is enough, whatever size follows it.
bool is_trailer(ByteReader& file, int64_t offset, int64_t most_padding, bool may_be_cut) {
  const int64_t end = start_of_tags(file);
  if (offset + 8 > end) return true;
  const std::string padded = text_at(file, offset, most_padding);
  offset += static_cast<int64_t>(std::min(padded.find_first_not_of('\0'), padded.size()));
  if (offset + 8 > end) return offset >= end || may_be_cut;
  const std::string start = text_at(file, offset, 12), name = start.substr(0, 4);
  if (name == "RIFF" && start.ends_with("WAVE")) return false;  // a second recording
  if (start.starts_with("ID3") || start.starts_with("TAG") || start.starts_with("APETAGEX"))
    return true;
  const auto is_in_name = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == ' ' ||
           c == '_';
  };
  if (may_be_cut && std::ranges::all_of(name, is_in_name)) return true;
  file.seek(offset + 4);
  return file.number(4) <= file.left() + 1 &&
         std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~'; });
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

int64_t size_without_tags(const std::filesystem::path& path) {
  ByteReader file(path);
  return start_of_tags(file);
}

WavData find_wav_data(const std::filesystem::path& path) {
  using Fit = WavData::Fit;
  ByteReader file(path);
  const std::string start = text_at(file, 0, 12);
  if (!start.ends_with("WAVE") || !(start.starts_with("RIFF") || start.starts_with("RF64")))
    return {};
  int64_t long_size = -1, sample_bits = 0;
  while (file.left() >= 8) {
    const std::string name = file.text(4);
    int64_t size = file.number(4);
    const int64_t offset = file.position();
    if (name == "ds64" && file.left() >= 16) {
      file.skip(8);
      long_size = file.number(8);
    } else if (name == "fmt " && file.left() >= 16) {
      file.skip(14);
      sample_bits = file.number(2);
    } else if (name == "data") {
      if (long_size >= 0) size = long_size;
      const bool is_unknown = size == 0 || (long_size < 0 && size >= least_placeholder);
      if (size > file.left())
        return {is_unknown || size - file.left() <= slack_bytes ? Fit::whole : Fit::shorter};
      if (!is_unknown && file.left() - size <= slack_bytes) return {};
      // Without a size, zeros are more likely silence. Samples of one byte often spell a name.
      const int64_t most_padding = is_unknown ? 1 << 12 : 1 << 20;
      for (const int64_t end : {offset + size, offset + size + size % 2}) {
        if (is_trailer(file, end, most_padding, !is_unknown && sample_bits > 8)) return {};
      }
      return {is_unknown ? Fit::unsized : Fit::longer, offset};
    }
    file.seek(std::min(offset + size + size % 2, file.size()));
  }
  return {};
}

}  // namespace encore::io::detail
