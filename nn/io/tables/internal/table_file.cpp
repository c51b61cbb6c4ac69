#include <iconv.h>
#include <unistr.h>

#include <algorithm>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/table_file.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

std::string to_utf8(std::string text, const char* encoding, const fs::path& path) {
  std::string result(3 * text.size(), '\0');
  char* in = text.data();
  char* out = result.data();
  size_t in_left = text.size();
  size_t out_left = result.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left != 0) {
    fail("cannot read ", path.string(), " as UTF-8 or ", encoding, " text: save it as UTF-8");
  }
  result.resize(result.size() - out_left);
  return result;
}

/// Without a mark, UTF-16 shows by the zero bytes of its first two letters.
const char* utf16_encoding(std::string_view text) {
  const auto zeros_from = [&](size_t at) {
    return text.size() >= 4 && text[at] == 0 && text[at + 2] == 0 && text[1 - at] != 0;
  };
  if (text.starts_with("\xFF\xFE") || zeros_from(1)) return "UTF-16LE";
  if (text.starts_with("\xFE\xFF") || zeros_from(0)) return "UTF-16BE";
  return nullptr;
}

}  // namespace

std::string read_text_file(const fs::path& path) {
  std::string text = internal::read_file(path);
  if (const char* encoding = utf16_encoding(text)) text = to_utf8(std::move(text), encoding, path);
  if (text.find('\0') != std::string::npos) {
    fail(path.string(), " is not a text file, as it has zero bytes: ",
         text.starts_with("\x1F\x8B") ? "unpack it with gunzip"
                                      : "save it as CSV, TSV or JSON Lines, in UTF-8");
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  if (const uint8_t* bad = u8_check(bytes, text.size())) {
    const std::string_view valid(text.data(), bad - bytes);
    const auto line = 1 + std::count(valid.begin(), valid.end(), '\n');
    if (std::ranges::any_of(valid, [](unsigned char c) { return c >= 0x80; })) {
      fail(path.string(), ", line ", line, " is not UTF-8, unlike the text before it: retype it");
    }
    text = to_utf8(std::move(text), "WINDOWS-1252", path);
    warn(message(path.string(), ", line ", line, " is not UTF-8, so the file is read as ",
                 "Windows-1252; if that is wrong, save it as UTF-8"));
  }
  if (text.find(byte_order_mark) != std::string::npos)
    text = replace_all(text, byte_order_mark, "");  // joined files have marks in the middle too
  if (text.find('\r') != std::string::npos) {
    text = replace_all(text, "\r\n", "\n");
    std::ranges::replace(text, '\r', '\n');
  }
  return text;
}

}  // namespace encore::io::detail
