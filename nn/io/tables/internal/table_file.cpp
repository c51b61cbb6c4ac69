#include <iconv.h>
#include <unistr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/table_file.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

[[noreturn]] void fail_to_decode(const fs::path& path, std::string_view text_before,
                                 std::string_view encoding) {
  fail(path.string(), ", line ", 1 + std::ranges::count(text_before, '\n'), " is not ", encoding,
       ": save the file as UTF-8, or name its encoding with `encoding`, such as windows-1252, "
       "windows-1251 or shift_jis");
}

std::string to_utf8(std::string bytes, const std::string& encoding, const fs::path& path) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail("cannot read ", path.string(), " as ", encoding,
         ": give `encoding` one of the names that `iconv -l` lists");
  }
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, iconv_close);
  std::string text;
  char* in = bytes.data();
  size_t in_left = bytes.size();
  for (bool is_flushed = false; !is_flushed;) {
    is_flushed = in_left == 0;  // a converter may hold a letter back, in case an accent follows
    std::array<char, 1 << 14> block{};
    char* out = block.data();
    size_t room = block.size();
    const size_t result = iconv(converter, is_flushed ? nullptr : &in, &in_left, &out, &room);
    const bool is_invalid = result == static_cast<size_t>(-1) && errno != E2BIG;
    text.append(block.data(), out);
    if (is_invalid) fail_to_decode(path, text, encoding);
  }
  return text;
}

/// Npos if all of it is UTF-8.
size_t first_invalid(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const uint8_t* bad = u8_check(bytes, text.size());
  return bad != nullptr ? bad - bytes : text.npos;
}

/// Empty for UTF-8. Programs may rely on the two defaults, so they stay, but none is to be added.
std::string encoding_of(std::string_view bytes, const std::string& given, const fs::path& path) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  if (bytes.starts_with(byte_order_mark)) return "";
  if (!given.empty()) return given;
  if (bytes.size() >= 4 && bytes[0] != 0 && bytes[1] == 0 && bytes[3] == 0) return "UTF-16LE";
  if (bytes.size() >= 4 && bytes[1] != 0 && bytes[0] == 0 && bytes[2] == 0) return "UTF-16BE";
  const std::string_view valid = bytes.substr(0, first_invalid(bytes));
  if (valid.size() == bytes.size() || bytes.find('\0') != bytes.npos ||
      std::ranges::any_of(valid, [](unsigned char c) { return c >= 0x80; }))
    return "";
  warn(message(path.string(), ", line ", 1 + std::ranges::count(valid, '\n'),
               " is not UTF-8, so the file is read as Windows-1252; if it is not in a Western ",
               "European language, name its encoding with `encoding`, such as windows-1251"));
  return "windows-1252";
}

}  // namespace

std::string read_text_file(const fs::path& path, const std::string& encoding) {
  std::string text = internal::read_file(path);
  if (text.starts_with("\x1F\x8B")) fail(path.string(), " is compressed: unpack it with gunzip");
  if (const std::string name = encoding_of(text, encoding, path); !name.empty())
    text = to_utf8(std::move(text), name, path);
  if (text.find('\0') != std::string::npos) {
    fail(path.string(), " is not a text file, as it has zero bytes: save it as CSV, TSV or JSON ",
         "Lines, in UTF-8");
  }
  if (const size_t bad = first_invalid(text); bad != text.npos)
    fail_to_decode(path, std::string_view(text).substr(0, bad), "UTF-8");
  if (text.find(byte_order_mark) != std::string::npos)
    text = replace_all(text, byte_order_mark, "");  // joined files have marks in the middle too
  if (text.find('\r') != std::string::npos) {
    text = replace_all(text, "\r\n", "\n");
    std::ranges::replace(text, '\r', '\n');
  }
  return text;
}

}  // namespace encore::io::detail
