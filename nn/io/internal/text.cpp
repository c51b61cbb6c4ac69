#include <iconv.h>
#include <unicase.h>
#include <unictype.h>
#include <uninorm.h>
#include <unistr.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>

#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/internal/text.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

const uint8_t* bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x80; });
}

/// Removes the first word from `text`, with the space before it, and returns it.
std::string_view take_word(std::string_view& text) {
  size_t start = 0;
  size_t end = 0;
  while (end < text.size()) {
    ucs4_t letter = 0;
    const int length = u8_mbtouc(&letter, bytes(text) + end, text.size() - end);
    if (uc_is_property_white_space(letter) || (letter >= 0x1C && letter <= 0x1F)) {
      if (end > start) break;
      start += length;
    }
    end += length;
  }
  const std::string_view word = text.substr(start, end - start);
  text.remove_prefix(end);
  return word;
}

std::string map_case(std::string_view text, decltype(&u8_tolower) map, uninorm_t form) {
  if (text.empty()) return {};
  size_t length = 0;
  const std::unique_ptr<uint8_t, void (*)(void*)> result(
      map(bytes(text), text.size(), nullptr, form, nullptr, &length), std::free);
  if (!result) throw std::bad_alloc();
  return {reinterpret_cast<const char*>(result.get()), length};
}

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

std::string_view strip(std::string_view text) {
  const std::string_view first = take_word(text);
  std::string_view last = first;
  for (auto word = take_word(text); !word.empty(); word = take_word(text)) last = word;
  return {first.data(), last.data() + last.size()};
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (auto word = take_word(text); !word.empty(); word = take_word(text)) words.push_back(word);
  return words;
}

std::string lower_case(std::string_view text) { return map_case(text, u8_tolower, nullptr); }

std::string upper_case(std::string_view text) { return map_case(text, u8_toupper, nullptr); }

std::string composed(std::string_view text) {
  const auto normalize = [](const uint8_t* from, size_t size, const char*, uninorm_t form,
                            uint8_t* to,
                            size_t* length) { return u8_normalize(form, from, size, to, length); };
  return is_ascii(text) ? std::string(text) : map_case(text, normalize, UNINORM_NFC);
}

std::vector<std::string_view> split_letters(std::string_view text) {
  std::vector<std::string_view> letters;
  for (ucs4_t letter = 0; !text.empty(); text.remove_prefix(letters.back().size())) {
    letters.push_back(text.substr(0, u8_mbtouc(&letter, bytes(text), text.size())));
  }
  return letters;
}

std::string fold_case(std::string_view text) {
  if (!is_ascii(text)) return map_case(text, u8_casefold, UNINORM_NFC);
  std::string folded(text);  // this runs for every key of every row of JSON Lines
  for (char& c : folded) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return folded;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result.append(text);
  return result;
}

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) return std::nullopt;
  return value;
}

std::string read_text_file(const fs::path& path) {
  std::string text = internal::read_file(path);
  if (const char* encoding = utf16_encoding(text)) text = to_utf8(std::move(text), encoding, path);
  if (text.find('\0') != std::string::npos) {
    fail(path.string(), " is not a text file: save it as CSV, TSV or JSON Lines, in UTF-8");
  }
  if (const uint8_t* bad = u8_check(bytes(text), text.size())) {
    const std::string_view valid(text.data(), bad - bytes(text));
    const auto line = 1 + std::count(valid.begin(), valid.end(), '\n');
    if (!is_ascii(valid)) {
      fail(path.string(), ", line ", line, " is not UTF-8, unlike the text before it: retype it");
    }
    text = to_utf8(std::move(text), "WINDOWS-1252", path);
    warn(message(path.string(), ", line ", line, " is not UTF-8, so the file is read as ",
                 "Windows-1252; if that is wrong, save it as UTF-8"));
  }
  text = replace_all(text, byte_order_mark, "");  // joined files have marks in the middle too
  text = replace_all(text, "\r\n", "\n");
  std::replace(text.begin(), text.end(), '\r', '\n');
  return text;
}

}  // namespace encore::io::detail
